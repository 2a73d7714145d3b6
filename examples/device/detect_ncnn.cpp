// detsdk export best.pt --to ncnn --out model, then: detect_ncnn model/best.param model/best.bin photo.ppm
#include <net.h>

#include "best_decode.c"
#include "frame.h"

static best_tensor tensor_of(const ncnn::Mat &mat)
{
    best_tensor tensor = {};
    tensor.data = mat.data;
    tensor.bytes = mat.total() * mat.elemsize;
    tensor.plane_bytes = mat.cstep * mat.elemsize;  // ncnn pads each channel to 16 bytes
    return tensor;
}

int main(int count, char **arguments)
{
    Frame frame;
    if (count != 4 || !frame.read(arguments[3]))
        return fail("Usage: detect_ncnn best.param best.bin photo.ppm");

    ncnn::Net net;
    // On ARM these are on by default. Leave them on for speed once `detsdk eval --precision fp16` looks right.
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = false;
    if (net.load_param(arguments[1]) || net.load_model(arguments[2]))
        return fail("The model does not load.");

    const best_letterbox place = best_place(frame.width, frame.height, 0, 0);
    ncnn::Mat input(place.canvas_width, place.canvas_height, BEST_CHANNELS);
    const best_tensor pixels = tensor_of(input);
    ncnn::Extractor extractor = net.create_extractor();  // a new one for each frame
    if (best_fill(frame.rgb.data(), 0, BEST_RGB, &place, &pixels) || extractor.input("images", input))
        return fail("The frame does not suit the model.");

    ncnn::Mat heads[BEST_OUTPUTS];
    best_tensor outputs[BEST_OUTPUTS];
    for (int index = 0; index < BEST_OUTPUTS; index++) {
        if (extractor.extract(best_output_names[index], heads[index]))
            return fail("ncnn failed.");
        outputs[index] = tensor_of(heads[index]);
    }

    static best_workspace workspace;
    best_detection found[100];
    const int kept = best_detect(outputs, &place, BEST_CONFIDENCE, 0.45f, &workspace, found, 100);
    if (kept < 0)
        return fail("best_decode.c is from another export.");
    print(found, kept);
}
