// Classify a picture with a model from `darkpy export --out model.onnx`, as darkpy would.
//
//   g++ -O2 -std=c++17 classify.cpp -o classify -I/usr/include/opencv4
//       -lopencv_dnn -lopencv_imgcodecs -lopencv_imgproc -lopencv_core
//   ./classify model.onnx photo.jpg

#include <fstream>
#include <iostream>
#include <map>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

using Metadata = std::map<std::string, std::string>;

// OpenCV skips an ONNX file's metadata, so read it here. The file is a protobuf message: a run of
// fields, each a number or a length and so many bytes. Field 14 holds a key and a value.
Metadata read_metadata(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    auto number = [&] {
        uint64_t value = 0;
        for (int shift = 0, byte = 128; byte >= 128 && shift < 64; shift += 7)
            value |= uint64_t((byte = file.get()) & 127) << shift;
        return value;
    };
    auto text = [&] {
        number();  // the field's tag
        std::string bytes(number(), '\0');
        file.read(bytes.data(), bytes.size());
        return bytes;
    };
    Metadata metadata;
    while (file.peek() != EOF) {
        uint64_t tag = number(), length = number();
        if (tag >> 3 == 14) {
            std::string key = text();
            metadata[key] = text();
        } else if ((tag & 7) == 2) {
            file.seekg(length, std::ios::cur);
        }
    }
    return metadata;
}

// The weight of a pixel at distance x, in Pillow's bilinear or bicubic filter.
double weight(double x, bool cubic) {
    if (!cubic) return std::max(0.0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// The (out, in) matrix that resamples `span` of `in` pixels, from `start` on. Its filter widens as
// the picture shrinks. Those of cv::resize do not, and turn detail into noise.
cv::Mat resampler(int in, double start, double span, int out, const Metadata& about) {
    bool cubic = about.at("interpolation") == "bicubic";
    cv::Mat_<float> weights(out, in);
    double step = span / out, radius = std::max(step, 1.0);
    for (int i = 0; i < out; i++) {
        double centre = start + (i + 0.5) * step;
        if (about.at("antialias") == "False") {  // Darknet's way: whole pixels, corners aligned
            centre = int(start) + 0.5 + i * (cvRound(span) - 1.0) / std::max(out - 1, 1);
            radius = 1, cubic = false;
        }
        for (int j = 0; j < in; j++)
            weights(i, j) = weight(std::abs(j + 0.5 - centre) / radius, cubic);
        weights.row(i) /= cv::sum(weights.row(i))[0];
    }
    return weights;
}

// darkpy works on bytes, so it rounds after each step.
cv::Mat rounded(cv::Mat pixels) {
    pixels.convertTo(pixels, CV_8U);
    pixels.convertTo(pixels, CV_32F);
    return pixels;
}

// One channel at the net's size, by the rule `stretch`, `crop` or `letterbox`.
cv::Mat fit(const cv::Mat& channel, cv::Size size, const Metadata& about) {
    const std::string& rule = about.at("resize");
    double fraction = std::stod(about.at("crop_fraction"));
    double across = double(size.width) / channel.cols, down = double(size.height) / channel.rows;
    cv::Size2d span = channel.size();
    cv::Size inner = size;
    if (rule == "crop") span = cv::Size2d(size) / std::max(across, down);
    if (rule == "letterbox") inner = span * std::min(across, down);
    inner = {std::max(inner.width, 1), std::max(inner.height, 1)};
    cv::Point2d start((channel.cols - span.width) / 2, (channel.rows - span.height) / 2);
    if (fraction < 1) {  // scale to cover a larger frame, and cut whole pixels from the middle
        long long w = size.width / fraction, h = size.height / fraction;
        double wide = std::max(w, h * channel.cols / channel.rows);
        double high = std::max(h, w * channel.rows / channel.cols);
        span = {size.width * channel.cols / wide, size.height * channel.rows / high};
        start = {cvRound((wide - size.width) / 2) * channel.cols / wide,
                 cvRound((high - size.height) / 2) * channel.rows / high};
    }

    cv::Mat pixels = rounded(channel), canvas(size, CV_32F, 128.0);
    pixels = rounded(pixels * resampler(channel.cols, start.x, span.width, inner.width, about).t());
    pixels = rounded(resampler(channel.rows, start.y, span.height, inner.height, about) * pixels);
    cv::Point corner((size.width - inner.width) / 2, (size.height - inner.height) / 2);
    pixels.copyTo(canvas({corner, inner}));
    return canvas;
}

// Upright, by its EXIF tag. A JPEG is decoded at the smallest scale that leaves `side` pixels.
cv::Mat read_picture(const std::string& path, int side) {
    if (std::ifstream(path, std::ios::binary).get() == 0xFF)
        for (int scale : {cv::IMREAD_REDUCED_COLOR_8, cv::IMREAD_REDUCED_COLOR_4,
                          cv::IMREAD_REDUCED_COLOR_2}) {
            cv::Mat picture = cv::imread(path, scale);
            if (std::min(picture.cols, picture.rows) >= side) return picture;
        }
    return cv::imread(path, cv::IMREAD_COLOR);
}

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: classify MODEL.onnx PICTURE");
    cv::dnn::Net net = cv::dnn::readNetFromONNX(argv[1]);
    auto metadata = read_metadata(argv[1]);
    if (!metadata.count("classes")) throw std::runtime_error("the model has no class names");
    if (metadata.count("task") && metadata["task"] != "classify")
        throw std::runtime_error("the model is no classifier: its task is " + metadata["task"]);
    cv::Size size(std::stoi(metadata["width"]), std::stoi(metadata["height"]));

    cv::Mat picture = read_picture(argv[2], std::stoi(metadata["jpeg_side"]));
    if (picture.empty()) throw std::runtime_error(std::string("cannot read ") + argv[2]);
    bool grey = metadata["channels"] == "1";
    cv::cvtColor(picture, picture, grey ? cv::COLOR_BGR2GRAY : cv::COLOR_BGR2RGB);
    std::vector<cv::Mat> channels;
    cv::split(picture, channels);
    for (cv::Mat& channel : channels) channel = fit(channel, size, metadata);
    cv::merge(channels, picture);

    net.setInput(cv::dnn::blobFromImage(picture, 1 / 255.0));  // mean and std are in the model
    cv::Mat probabilities = net.forward();
    if (metadata["output"] == "output") {  // the scores of a [cost]; darkpy takes their shares
        cv::Mat_<float> scores = probabilities;  // the same memory
        for (float& score : scores) score = std::exp(std::asinh(score / 1e-4));
        scores /= cv::sum(scores)[0];
    }
    cv::FileStorage json("{\"classes\": " + metadata["classes"] + "}", cv::FileStorage::MEMORY);
    double probability;
    cv::Point best;
    cv::minMaxLoc(probabilities, nullptr, &probability, nullptr, &best);
    std::cout << json["classes"][best.x].string() << "\t" << probability << "\n";
} catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
