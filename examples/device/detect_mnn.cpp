// detsdk export best.pt --to mnn --out model, then: detect_mnn model/best.mnn photo.ppm
#include <MNN/Interpreter.hpp>
#include <memory>

#include "best_decode.c"
#include "frame.h"

static best_tensor tensor_of(const MNN::Tensor &host)
{
    best_tensor tensor = {};
    tensor.data = host.host<float>();
    tensor.bytes = host.size();
    return tensor;
}

int main(int count, char **arguments)
{
    Frame frame;
    if (count != 3 || !frame.read(arguments[2]))
        return fail("Usage: detect_mnn best.mnn photo.ppm");

    std::unique_ptr<MNN::Interpreter> net(MNN::Interpreter::createFromFile(arguments[1]));
    MNN::BackendConfig arithmetic;
    arithmetic.precision = MNN::BackendConfig::Precision_High;  // Precision_Low is float16 on ARM
    MNN::ScheduleConfig schedule;
    schedule.backendConfig = &arithmetic;
    schedule.numThread = 1;  // the default is 4, however few cores there are
    MNN::Session *session = net ? net->createSession(schedule) : nullptr;
    if (!session)
        return fail("The model does not load.");

    const best_letterbox place = best_place(frame.width, frame.height, 0, 0);
    MNN::Tensor *input = net->getSessionInput(session, "images");
    net->resizeTensor(input, {1, BEST_CHANNELS, place.canvas_height, place.canvas_width});
    net->resizeSession(session);  // only needed when the canvas changes

    // MNN packs channels in fours. Copying through CAFFE tensors turns that into plain planes and back.
    MNN::Tensor planes(input, MNN::Tensor::CAFFE);
    const best_tensor pixels = tensor_of(planes);
    if (best_fill(frame.rgb.data(), 0, BEST_RGB, &place, &pixels) || !input->copyFromHostTensor(&planes))
        return fail("The frame does not suit the model.");
    if (net->runSession(session) != MNN::NO_ERROR)
        return fail("MNN failed.");

    std::unique_ptr<MNN::Tensor> heads[BEST_OUTPUTS];
    best_tensor outputs[BEST_OUTPUTS];
    for (int index = 0; index < BEST_OUTPUTS; index++) {
        const MNN::Tensor *output = net->getSessionOutput(session, best_output_names[index]);
        if (!output)
            return fail("best_decode.c is from another export.");
        heads[index].reset(new MNN::Tensor(output, MNN::Tensor::CAFFE));
        output->copyToHostTensor(heads[index].get());
        outputs[index] = tensor_of(*heads[index]);
    }

    static best_workspace workspace;
    best_detection found[100];
    const int kept = best_detect(outputs, &place, BEST_CONFIDENCE, 0.45f, &workspace, found, 100);
    if (kept < 0)
        return fail("best_decode.c is from another export.");
    print(found, kept);
}
