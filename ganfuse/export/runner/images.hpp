// Image files to and from planes in a model's units, by the same rules as `ganfuse predict`.
#pragma once

#include <filesystem>
#include <opencv2/core.hpp>
#include <string>
#include <vector>

// What the model takes from one file, or gives.
struct Side {
  int channels;
  std::string dtype;
  bool alpha;
  std::string kind;
  std::string suffix;
};

// One float32 matrix for each channel. Colour is in RGB order.
using Planes = std::vector<cv::Mat>;

// Throws unless OpenCV can hold this side's images.
void check_side(const Side& side);
Planes read_planes(const std::filesystem::path& path, const Side& side);
// Throws unless the path's format can hold this side's images.
void check_format(const std::filesystem::path& path, const Side& side);
// The file appears whole or not at all.
void write_planes(const std::filesystem::path& path, Planes planes, const Side& side);
bool is_image(const std::filesystem::path& path);
std::string lower(std::string text);
