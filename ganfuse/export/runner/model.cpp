#include "model.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <nlohmann/json.hpp>
#include <stdexcept>

using std::runtime_error;
using std::string;

namespace {

constexpr int kFormat = 1;

Side side_of(const nlohmann::json& stored) {
  Side side{stored.at("channels"), stored.at("dtype"), stored.at("alpha"), stored.at("kind"),
            stored.at("suffix")};
  check_side(side);
  return side;
}

void require(const string& provider) {
  const auto known = Ort::GetAvailableProviders();
  if (std::find(known.begin(), known.end(), provider) == known.end()) {
    throw runtime_error("this ONNX Runtime has no " + provider +
                        ". Build against a GPU release of it, or use --provider cpu.");
  }
}

Ort::SessionOptions options_for(const string& provider, int gpu) {
  Ort::SessionOptions options;
  if (provider == "cpu") return options;
  const OrtApi& api = Ort::GetApi();
  const string device = std::to_string(gpu);
  if (provider == "tensorrt") {
    require("TensorrtExecutionProvider");
    OrtTensorRTProviderOptionsV2* choices = nullptr;
    Ort::ThrowOnError(api.CreateTensorRTProviderOptions(&choices));
    const std::unique_ptr<OrtTensorRTProviderOptionsV2,
                          decltype(api.ReleaseTensorRTProviderOptions)>
        owner(choices, api.ReleaseTensorRTProviderOptions);
    const char *keys[] = {"device_id"}, *values[] = {device.c_str()};
    Ort::ThrowOnError(api.UpdateTensorRTProviderOptions(choices, keys, values, 1));
    options.AppendExecutionProvider_TensorRT_V2(*choices);
  }
  // CUDA also takes the nodes that TensorRT declines.
  require("CUDAExecutionProvider");
  OrtCUDAProviderOptionsV2* choices = nullptr;
  Ort::ThrowOnError(api.CreateCUDAProviderOptions(&choices));
  const std::unique_ptr<OrtCUDAProviderOptionsV2, decltype(api.ReleaseCUDAProviderOptions)> owner(
      choices, api.ReleaseCUDAProviderOptions);
  const char* keys[] = {"device_id", "use_tf32", "cudnn_conv_algo_search"};
  const char* values[] = {device.c_str(), "0", "HEURISTIC"};
  Ort::ThrowOnError(api.UpdateCUDAProviderOptions(choices, keys, values, 3));
  options.AppendExecutionProvider_CUDA_V2(*choices);
  return options;
}

}  // namespace

Model::Model(const std::filesystem::path& path, const string& provider, int gpu,
             std::optional<int64_t> seed)
    : seed_(seed) {
  session_ = Ort::Session(environment_, path.c_str(), options_for(provider, gpu));
  Ort::AllocatorWithDefaultOptions allocator;
  const auto text =
      session_.GetModelMetadata().LookupCustomMetadataMapAllocated("ganfuse", allocator);
  const string name = path.string();
  if (!text) throw runtime_error(name + " was not written by `ganfuse export onnx`.");
  const auto description = nlohmann::json::parse(text.get());
  if (description.at("format") > kFormat) throw runtime_error(name + " needs a newer ganfuse-run.");
  const auto& card = description.at("card");
  if (card.at("kind") != "pix2pix") throw runtime_error(name + " is not a pix2pix model.");
  if (description.at("noise") != seed.has_value()) {
    throw runtime_error(name + (seed
                                    ? " was exported without --noise. Export it again with --noise."
                                    : " was exported with --noise. Give --noise SEED."));
  }
  const auto& input = card.at("input");
  for (const auto& part : input.at("parts")) sources.push_back(side_of(part));
  if (sources.empty()) sources.push_back(side_of(input));
  target = side_of(card.at("target"));
}

Planes Model::run(const Planes& planes, int runs, std::vector<double>& milliseconds) {
  cv::Mat image;
  cv::vconcat(planes, image);
  const int height = planes[0].rows, width = planes[0].cols;
  const int64_t shape[] = {1, static_cast<int64_t>(planes.size()), height, width}, one[] = {1};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<Ort::Value> inputs, outputs;
  inputs.push_back(Ort::Value::CreateTensor(memory, image.ptr<float>(), image.total(), shape, 4));
  if (seed_) inputs.push_back(Ort::Value::CreateTensor(memory, &*seed_, 1, one, 1));
  const char *given[] = {"image", "seed"}, *wanted[] = {"output"};
  for (int count = 0; count < runs; ++count) {
    const auto start = std::chrono::steady_clock::now();
    outputs = session_.Run(Ort::RunOptions(), given, inputs.data(), inputs.size(), wanted, 1);
    milliseconds.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
            .count());
  }
  if (outputs[0].GetTensorTypeAndShapeInfo().GetShape() !=
      std::vector<int64_t>{1, target.channels, height, width}) {
    throw runtime_error("the model's output does not fit its description.");
  }
  const cv::Mat output(target.channels * height, width, CV_32F,
                       outputs[0].GetTensorMutableData<float>());
  Planes result;
  for (int channel = 0; channel < target.channels; ++channel) {
    result.push_back(output.rowRange(channel * height, (channel + 1) * height).clone());
  }
  return result;
}
