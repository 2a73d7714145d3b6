"""The parts of an export for HiSilicon's NNIE: its Caffe network, limits, mapper settings and C decoder."""
