"""The JNI lines of docs/c.md, on a desktop JVM."""

import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from detsdk import Detector, export_model

PAGE = Path(__file__).parents[2] / "docs/c.md"
APP = """
import com.example.Best;
import java.nio.ByteBuffer;
import java.nio.file.*;

class App {
    static ByteBuffer read(String name) throws Exception {
        byte[] bytes = Files.readAllBytes(Path.of(name));
        return ByteBuffer.allocateDirect(bytes.length).put(bytes).flip();
    }

    public static void main(String[] grids) throws Exception {
        ByteBuffer frame = read("frame"), expected = read("input");
        ByteBuffer input = ByteBuffer.allocateDirect(expected.capacity());
        assert Best.fill(frame, 512, 301, 2048, input) && input.equals(expected);
        assert !Best.fill(frame, 512, 302, 2048, input) && !Best.fill(frame, 512, 301, 2048, frame);
        int count = grids.length / 2;
        ByteBuffer[] outputs = new ByteBuffer[count];
        float[] scales = new float[count];
        int[] zeros = new int[count];
        for (int i = 0; i < count; i++) {
            outputs[i] = read("output" + i);
            scales[i] = Float.parseFloat(grids[2 * i]);
            zeros[i] = Integer.parseInt(grids[2 * i + 1]);
        }
        assert Best.detect(new ByteBuffer[] {input}, scales, zeros, 512, 301) == null;
        for (float value : Best.detect(outputs, scales, zeros, 512, 301))
            System.out.println(value);
    }
}
"""


def block(language, holding):
    blocks = re.findall(rf"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    return next(text for text in blocks if holding in text)


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_java_finds_what_python_finds(starter, compile_c, tmp_path, portraits, astronaut):
    options = {"size": (256, 256), "precision": "int8", "calibration": portraits}
    export = export_model(shutil.copy(starter, tmp_path / "best.onnx"), "litert", tmp_path / "out", **options)
    detector, image = Detector.from_file(export.path, threads=1), astronaut[:301]
    pixels = detector.preprocess(image)[0]
    model = Interpreter(str(export.path), num_threads=1).get_signature_runner()
    stored, details = model(images=pixels), model.get_output_details()
    cv2.cvtColor(image, cv2.COLOR_BGR2RGBA).tofile(tmp_path / "frame")
    pixels.tofile(tmp_path / "input")
    for index, name in enumerate(detector.spec.outputs):
        stored[name].tofile(tmp_path / f"output{index}")
    grids = [str(value) for name in detector.spec.outputs for value in details[name]["quantization"]]

    sources = {"best_jni.c": block("c", "JNIEXPORT"), "Best.java": block("java", "native"), "App.java": APP}
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    headers = Path(shutil.which("javac")).resolve().parents[1] / "include"
    folders = [f"-I{folder}" for folder in (headers, headers / "linux", tmp_path / "out")]
    compile_c("-shared", "-fPIC", *folders, tmp_path / "best_jni.c", "-lm", "-o", tmp_path / "libbest.so")
    subprocess.run(["javac", "-d", ".", "Best.java", "App.java"], cwd=tmp_path, check=True)
    java = ["java", "-ea", "-Xcheck:jni", "-Djava.library.path=.", "App", *grids]
    rows = np.array(subprocess.check_output(java, cwd=tmp_path).split(), float).reshape(-1, 6)

    expected = detector.detect(image)
    assert len(expected) == 1
    np.testing.assert_allclose(rows[:, :4], expected.xyxy, atol=0.01)
    np.testing.assert_allclose(rows[:, 4:], np.c_[expected.confidence, expected.class_id], atol=1e-5)
