// ganfuse-run: image files to image files through an exported model, with no Python.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>
#include <set>
#include <stdexcept>

#include "model.hpp"

namespace fs = std::filesystem;
using std::runtime_error;
using std::string;

namespace {

const char* const kUsage = R"(usage: ganfuse-run MODEL.onnx INPUT OUTPUT [options]

INPUT and OUTPUT are two image files, or two folders.
  --provider NAME     cpu (the default), cuda or tensorrt
  --gpu N             the GPU's index
  --noise SEED        for a model that was exported with --noise
  --extra-input FILE  more input channels, when INPUT is a file; repeatable
  --repeat N          time N more runs of each image)";

struct Arguments {
  std::vector<fs::path> paths, extras;
  string provider = "cpu";
  int gpu = 0, repeat = 0;
  std::optional<int64_t> seed;
};

int64_t number(const string& option, const string& text, int64_t most) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 0 || value > most) {
    throw runtime_error(option + " is a whole number from 0 to " + std::to_string(most) + ", not " +
                        text);
  }
  return value;
}

Arguments parse(const std::vector<string>& words) {
  Arguments parsed;
  for (size_t at = 0; at < words.size(); ++at) {
    const string& word = words[at];
    if (word.rfind("--", 0) != 0) {
      parsed.paths.emplace_back(word);
      continue;
    }
    if (++at == words.size()) throw runtime_error(word + " needs a value.\n" + kUsage);
    const string& value = words[at];
    if (word == "--provider") {
      parsed.provider = value;
    } else if (word == "--gpu") {
      parsed.gpu = static_cast<int>(number(word, value, 255));
    } else if (word == "--noise") {
      parsed.seed = number(word, value, INT64_MAX);
    } else if (word == "--repeat") {
      parsed.repeat = static_cast<int>(number(word, value, 1000000));
    } else if (word == "--extra-input") {
      parsed.extras.emplace_back(value);
    } else {
      throw runtime_error(word + " is not an option.\n" + kUsage);
    }
  }
  if (parsed.paths.size() != 3) throw runtime_error(string("three paths are needed.\n") + kUsage);
  if (!std::set<string>{"cpu", "cuda", "tensorrt"}.count(parsed.provider)) {
    throw runtime_error("--provider is cpu, cuda or tensorrt, not " + parsed.provider);
  }
  return parsed;
}

// Each input's output. Every clash is refused before work begins.
std::map<fs::path, fs::path> plan(const Arguments& arguments, const Side& target) {
  const fs::path &input = arguments.paths[1], &output = arguments.paths[2];
  std::map<fs::path, fs::path> jobs;
  if (!fs::exists(input)) throw runtime_error(input.string() + " does not exist.");
  if (fs::is_directory(input)) {
    if (!arguments.extras.empty()) throw runtime_error("with --extra-input, INPUT is one file.");
    for (const fs::path& file : fs::directory_iterator(input)) {
      if (is_image(file))
        jobs[file] = output / (file.stem() += target.suffix == ".png" ? ".png" : ".tif");
    }
    if (jobs.empty()) throw runtime_error(input.string() + " holds no images.");
  } else {
    jobs[input] = output;
  }
  std::set<fs::path> inputs;
  for (const auto& job : jobs) inputs.insert(fs::weakly_canonical(job.first));
  for (const auto& extra : arguments.extras) inputs.insert(fs::weakly_canonical(extra));
  std::set<string> taken;
  for (const auto& [from, to] : jobs) {
    check_format(to, target);
    if (inputs.count(fs::weakly_canonical(to)) || (fs::exists(to) && fs::equivalent(from, to))) {
      throw runtime_error("writing " + to.string() + " would overwrite an input.");
    }
    if (!taken.insert(lower(to.string())).second) {
      throw runtime_error("two inputs would both be written to " + to.string() + ". Rename one.");
    }
  }
  return jobs;
}

Planes read_inputs(const fs::path& input, const std::vector<fs::path>& extras, const Model& model) {
  Planes planes = read_planes(input, model.sources[0]);
  for (size_t at = 0; at < extras.size(); ++at) {
    for (const cv::Mat& plane : read_planes(extras[at], model.sources[at + 1])) {
      if (plane.size() != planes[0].size())
        throw runtime_error(extras[at].string() + " is not the input's size.");
      planes.push_back(plane);
    }
  }
  return planes;
}

void report(std::vector<double> times, const string& provider) {
  // The first run pays for memory and tuning, so it counts only if there is no other.
  const double first = times[0];
  if (times.size() > 1) times.erase(times.begin());
  std::sort(times.begin(), times.end());
  const auto percentile = [&](double share) {
    return times[static_cast<size_t>(std::ceil(share * times.size())) - 1];
  };
  std::printf(
      "latency on %s over %zu runs: p50 %.2f ms, p90 %.2f ms, p99 %.2f ms (first run %.2f ms)\n",
      provider.c_str(), times.size(), percentile(0.5), percentile(0.9), percentile(0.99), first);
}

int translate(const Arguments& arguments) {
  Model model(arguments.paths[0], arguments.provider, arguments.gpu, arguments.seed);
  if (arguments.extras.size() + 1 != model.sources.size()) {
    throw runtime_error("the model takes " + std::to_string(model.sources.size() - 1) +
                        " of --extra-input.");
  }
  if (model.sources[0].kind == "edges") {
    std::fputs("inputs are taken as dark lines on white; `ganfuse predict` also traces photos\n",
               stderr);
  }
  std::vector<double> times;
  int status = 0;
  for (const auto& [from, to] : plan(arguments, model.target)) {
    try {
      const Planes planes = read_inputs(from, arguments.extras, model);
      write_planes(to, model.run(planes, 1 + arguments.repeat, times), model.target);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      status = 1;
    }
  }
  if (!times.empty()) report(times, arguments.provider);
  return status;
}

}  // namespace

int main(int count, char** words) try {
  const std::vector<string> given(words + 1, words + count);
  if (std::any_of(given.begin(), given.end(),
                  [](const string& word) { return word == "--help" || word == "-h"; })) {
    std::puts(kUsage);
    return 0;
  }
  return translate(parse(given));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
