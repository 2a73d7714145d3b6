"""Everything HiSilicon: Caffe and .wk files, the emulator, the board, and the export target."""
