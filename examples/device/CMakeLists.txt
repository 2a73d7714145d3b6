# cmake -S examples/device -B build -DMODEL=/path/to/export -DCMAKE_PREFIX_PATH=/path/to/ncnn-or-MNN
# cmake --build build
cmake_minimum_required(VERSION 3.18)
project(detect CXX)

set(CMAKE_CXX_STANDARD 11)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
set(MODEL "" CACHE PATH "The folder of an export of best.pt")
if(NOT EXISTS "${MODEL}/best_decode.c")
    message(FATAL_ERROR "Set MODEL to the folder that holds best_decode.c.")
endif()
include_directories("${MODEL}")

find_package(ncnn QUIET)
if(ncnn_FOUND)
    add_executable(detect_ncnn detect_ncnn.cpp)
    target_link_libraries(detect_ncnn ncnn)
endif()

find_path(MNN_HEADERS MNN/Interpreter.hpp)
find_library(MNN_LIBRARY MNN)
if(MNN_HEADERS AND MNN_LIBRARY)
    add_executable(detect_mnn detect_mnn.cpp)
    target_include_directories(detect_mnn PRIVATE "${MNN_HEADERS}")
    target_link_libraries(detect_mnn "${MNN_LIBRARY}")
elseif(NOT ncnn_FOUND)
    message(FATAL_ERROR "Neither ncnn nor MNN was found. Set CMAKE_PREFIX_PATH to where one is installed.")
endif()
