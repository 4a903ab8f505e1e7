// An exported pix2pix model in ONNX Runtime. Scaling, resizing and padding are inside its graph.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <optional>

#include "images.hpp"

class Model {
 public:
  // `provider` is cpu, cuda or tensorrt. One that is missing is an error.
  Model(const std::filesystem::path& path, const std::string& provider, int gpu,
        std::optional<int64_t> seed);
  // Appends the time of each of `runs` runs to `milliseconds`.
  Planes run(const Planes& planes, int runs, std::vector<double>& milliseconds);

  // The input, then any extra inputs.
  std::vector<Side> sources;
  Side target;

 private:
  Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR, "ganfuse-run"};
  Ort::Session session_{nullptr};
  std::optional<int64_t> seed_;
};
