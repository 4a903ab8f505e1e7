#include "images.hpp"

#include <algorithm>
#include <climits>
#include <fstream>
#include <map>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>

namespace fs = std::filesystem;
using std::runtime_error;
using std::string;

namespace {

const std::map<string, int> kDepths = {{"uint8", CV_8U},   {"int8", CV_8S},   {"uint16", CV_16U},
                                       {"int16", CV_16S},  {"int32", CV_32S}, {"float32", CV_32F},
                                       {"float64", CV_64F}};

double opaque(int depth) { return depth == CV_16U ? 65535 : 255; }

bool starts(const string& bytes, const char* signature) { return bytes.rfind(signature, 0) == 0; }

// The value of the orientation entry in an EXIF chunk, in either byte order.
int orientation(const string& bytes, const char* chunk) {
  const size_t start = bytes.find(chunk);
  const size_t little = bytes.find(string("\x12\x01\x03\0\x01\0\0\0", 8), start);
  const size_t big = bytes.find(string("\x01\x12\0\x03\0\0\0\x01\0", 9), start);
  return little != string::npos ? bytes[little + 8] : big != string::npos ? bytes[big + 9] : 1;
}

void turn_upright(cv::Mat& image, int turn) {
  if (turn >= 5 && turn <= 8) image = image.t();
  if (turn == 2 || turn == 3 || turn == 6 || turn == 7) cv::flip(image, image, 1);
  if (turn == 3 || turn == 4 || turn == 7 || turn == 8) cv::flip(image, image, 0);
}

cv::Mat decode(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw runtime_error("cannot be opened");
  std::ostringstream whole;
  whole << file.rdbuf();
  string bytes = whole.str();
  if (bytes.empty() || bytes.size() > INT_MAX) throw runtime_error("is empty, or larger than 2 GB");
  const bool jpeg = starts(bytes, "\xff\xd8"), tiff = starts(bytes, "II") || starts(bytes, "MM");
  // libjpeg would fill the missing part with grey.
  if (jpeg && bytes.find("\xff\xd9", bytes.rfind("\xff\xda")) == string::npos) {
    throw runtime_error("is cut short");
  }
  const cv::Mat data(1, static_cast<int>(bytes.size()), CV_8U, bytes.data());
  // Only IMREAD_UNCHANGED keeps alpha, and only the other modes turn a JPEG upright.
  cv::Mat image = cv::imdecode(data, jpeg ? cv::IMREAD_ANYCOLOR : cv::IMREAD_UNCHANGED);
  if (image.empty()) throw runtime_error("is damaged, or is not an image that OpenCV reads");
  if (starts(bytes, "\x89PNG")) turn_upright(image, orientation(bytes, "eXIf"));
  if (starts(bytes, "RIFF")) turn_upright(image, orientation(bytes, "EXIF"));
  if (tiff && (image.channels() % 2 == 0 || cv::imcount(path.string()) > 1)) {
    throw runtime_error("has pages or extra bands, which only `ganfuse predict` reads");
  }
  return image;
}

// Round and saturate as `depth` does, staying in float32.
void quantise(cv::Mat& plane, int depth, double scale = 1) {
  plane.convertTo(plane, depth, scale);
  plane.convertTo(plane, CV_32F);
}

void match_channels(Planes& planes, int depth, const Side& side) {
  if (static_cast<int>(planes.size()) == side.channels) return;
  const double top = opaque(depth);
  cv::Mat opacity;
  if (planes.size() == 4) {
    opacity = planes.back();
    planes.pop_back();
    for (cv::Mat& plane : planes) {  // Over white, as a viewer shows it.
      plane = top - (top - plane).mul(opacity / top);
      quantise(plane, depth);
    }
  }
  if (planes.size() == 1) planes = {planes[0], planes[0].clone(), planes[0].clone()};
  if (side.channels == 1) {
    if (side.kind == "labels" &&
        (cv::norm(planes[0], planes[1]) || cv::norm(planes[0], planes[2]))) {
      throw runtime_error("is in colour, but the model's labels are ids");
    }
    cv::Mat colour, grey;
    cv::merge(planes, colour);
    cv::cvtColor(colour, grey, cv::COLOR_RGB2GRAY);
    quantise(grey, depth);
    planes = {grey};
  }
  if (side.alpha) planes.emplace_back(planes[0].size(), CV_32F, cv::Scalar(top));
}

void match_depth(Planes& planes, const cv::Mat& file, const Side& side) {
  const int have = file.depth(), want = kDepths.at(side.dtype);
  if (have == want || (side.kind == "labels" && side.channels == 1)) return;
  if (have == CV_8U) throw runtime_error("is 8-bit, where " + side.dtype + " values are needed");
  if (want == CV_8U && have != CV_16U) {
    double least, most;
    cv::minMaxLoc(file.reshape(1), &least, &most);
    if (least < 0 || most > 255 || (have >= CV_32F && most > 0 && most <= 1)) {
      throw runtime_error("does not hold 8-bit values. Scale it to span 0 to 255.");
    }
  }
  for (cv::Mat& plane : planes)
    quantise(plane, want, want == CV_8U && have == CV_16U ? 1 / 257. : 1);
}

}  // namespace

string lower(string text) {
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool is_image(const fs::path& path) {
  static const std::set<string> known = {".png",  ".jpg", ".jpeg", ".jfif",
                                         ".webp", ".bmp", ".tif",  ".tiff"};
  return known.count(lower(path.extension().string())) && path.filename().string()[0] != '.';
}

void check_side(const Side& side) {
  if (!kDepths.count(side.dtype) ||
      (side.alpha ? side.channels != 4 : side.channels != 1 && side.channels != 3)) {
    throw runtime_error("the runner handles grey, RGB and RGBA, but this model has " +
                        std::to_string(side.channels) + " channels of " + side.dtype +
                        ". Use `ganfuse predict`.");
  }
}

Planes read_planes(const fs::path& path, const Side& side) try {
  const cv::Mat file = decode(path);
  if (file.depth() >= CV_32F && !cv::checkRange(file))
    throw runtime_error("holds NaN or infinite values");
  Planes planes;
  cv::split(file, planes);
  if (planes.size() >= 3) std::swap(planes[0], planes[2]);
  for (cv::Mat& plane : planes) plane.convertTo(plane, CV_32F);
  match_channels(planes, file.depth(), side);
  match_depth(planes, file, side);
  return planes;
} catch (const std::exception& error) {
  throw runtime_error(path.string() + ": " + error.what());
}

void check_format(const fs::path& path, const Side& side) {
  const string suffix = lower(path.extension().string());
  const bool plain = side.dtype == "uint8" && !side.alpha && is_image(path) && suffix != ".jfif";
  const bool png = suffix == ".png" && (side.dtype == "uint8" || side.dtype == "uint16");
  if (!plain && !png && suffix != ".tif" && suffix != ".tiff") {
    throw runtime_error(path.string() + " cannot hold this model's " + side.dtype +
                        " output. Use .tif.");
  }
}

void write_planes(const fs::path& path, Planes planes, const Side& side) {
  if (planes.size() >= 3) std::swap(planes[0], planes[2]);
  cv::Mat image;
  cv::merge(planes, image);
  image.convertTo(image, kDepths.at(side.dtype));
  const string suffix = lower(path.extension().string());
  std::vector<int> options;
  // OpenCV would store float colour in a lossy logarithmic form.
  if (starts(suffix, ".tif")) options = {cv::IMWRITE_TIFF_COMPRESSION, 1};
  std::vector<uchar> bytes;
  if (!cv::imencode(suffix, image, bytes, options))
    throw runtime_error("cannot encode " + path.string());
  if (path.has_parent_path()) fs::create_directories(path.parent_path());
  const fs::path partial =
      path.parent_path() / (".partial-" + std::to_string(std::random_device()()));
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
  file.close();
  std::error_code failure;
  if (file) fs::rename(partial, path, failure);
  if (!file || failure) {
    fs::remove(partial, failure);
    throw runtime_error("cannot write " + path.string());
  }
}
