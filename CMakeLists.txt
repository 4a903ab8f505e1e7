# Builds ganfuse-run, which needs no Python. docs/deploy.md lists the packages.
cmake_minimum_required(VERSION 3.18)
project(ganfuse-run LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(ONNXRUNTIME_ROOT "$ENV{CONDA_PREFIX}" CACHE PATH "The folder with ONNX Runtime's include/ and lib/")
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED HINTS "${ONNXRUNTIME_ROOT}/include"
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED HINTS "${ONNXRUNTIME_ROOT}/lib")
get_filename_component(ONNXRUNTIME_FOLDER "${ONNXRUNTIME_LIBRARY}" DIRECTORY)

# Debian ships OpenCV's CMake files only with all its modules, so the three are found by name.
find_path(OPENCV_INCLUDE opencv2/imgcodecs.hpp REQUIRED PATH_SUFFIXES opencv4 opencv5)
foreach(module core imgproc imgcodecs)
  find_library(OPENCV_${module} opencv_${module} REQUIRED)
  list(APPEND OPENCV_LIBRARIES "${OPENCV_${module}}")
endforeach()
find_package(nlohmann_json 3 REQUIRED)

add_executable(ganfuse-run
  ganfuse/export/runner/main.cpp
  ganfuse/export/runner/images.cpp
  ganfuse/export/runner/model.cpp)
target_compile_features(ganfuse-run PRIVATE cxx_std_17)
target_compile_options(ganfuse-run PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-Wall -Wextra>)
target_include_directories(ganfuse-run SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE}" "${OPENCV_INCLUDE}")
# conda's ONNX Runtime needs the newer C++ library that lies beside it.
target_link_directories(ganfuse-run PRIVATE "${ONNXRUNTIME_FOLDER}")
target_link_libraries(ganfuse-run PRIVATE
  "${ONNXRUNTIME_LIBRARY}" ${OPENCV_LIBRARIES} nlohmann_json::nlohmann_json)
set_target_properties(ganfuse-run PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ganfuse-run)
