// Reads a binary PPM picture, which stands in for a camera's RGB frame, and prints what was found.
#pragma once

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

struct Frame {
    int width = 0, height = 0;
    std::vector<char> rgb;

    bool read(const char *path)
    {
        std::ifstream file(path, std::ios::binary);
        std::string kind;
        int white = 0;
        if (!(file >> kind >> width >> height >> white) || kind != "P6" || white != 255)
            return false;
        if (width < 1 || height < 1 || width > 16384 || height > 16384)
            return false;
        rgb.resize(size_t{3} * width * height);
        return bool(file.ignore().read(rgb.data(), rgb.size()));
    }
};

inline void print(const best_detection *found, int count)
{
    for (const best_detection *one = found; one < found + count; one++)
        std::printf("%s %.6f %.3f %.3f %.3f %.3f\n", best_class_names[one->class_id], one->confidence, one->x1,
                    one->y1, one->x2, one->y2);
}

inline int fail(const char *reason)
{
    std::fprintf(stderr, "%s\n", reason);
    return 1;
}
