// Streams a checkpoint's index.json through nlohmann's SAX parser, and verifies its checksum.
#include <fcntl.h>

#include <istream>
#include <m3d/support/checkpoint/checksum.hpp>
#include <m3d/support/checkpoint/file.hpp>
#include <m3d/support/checkpoint/tensor_parser.hpp>

namespace m3d::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr std::size_t deepest_nesting = 100;

/// An index's bytes, a block at a time.
class CheckedStream : public std::streambuf {
 public:
  explicit CheckedStream(const std::filesystem::path& file) : file_(file, O_RDONLY), size_(file_.size()) {}

  /// Reads what is left, and throws unless all matches the first line.
  void verify() {
    while (underflow() != traits_type::eof()) {
    }
    if (first_ != first_line(checksum_.value()))
      throw damage(file_.path(), "is damaged: it does not match its checksum");
  }

 private:
  int_type underflow() override {
    if (offset_ == size_) return traits_type::eof();
    block_ = file_.read(offset_, std::min(block_bytes, size_ - offset_));
    if (offset_ == 0) first_ = block_.substr(0, first_line(0).size());
    checksum_.add(std::string_view(block_).substr(offset_ == 0 ? first_.size() : 0));
    offset_ += block_.size();
    setg(block_.data(), block_.data(), block_.data() + block_.size());
    return traits_type::to_int_type(block_[0]);
  }

  File file_;
  uint64_t size_;
  uint64_t offset_ = 0;
  std::string block_;
  std::string first_;
  RunningChecksum checksum_;
};

/// Takes nlohmann's parsing events. It builds a tree of all but `tensors`, whose events go to a parser if
/// there is one.
class IndexEvents {  // NOLINT(bugprone-exception-escape): making a null JSON value never throws.
 public:
  explicit IndexEvents(TensorParser* tensors) : tensors_(tensors) {}

  Json head;
  std::string problem;  ///< The first. Parsing goes on, since a later version may explain it.

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*written*/) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool number_unsigned(uint64_t value) {
    return depth_ > 0 ? pass(&TensorParser::number, value) : add(value);
  }
  bool string(std::string& text) { return depth_ > 0 ? pass(&TensorParser::string, text) : add(text); }
  bool key(std::string& text) {
    if (depth_ > 0) return pass(&TensorParser::key, text);
    key_ = text;
    // Release 1.0 wrote `version` last. In later indexes, the whole head comes first.
    return tensors_ != nullptr || open_.size() > 1 || key_ != "shards" || !head.contains("version");
  }
  bool start_object(std::size_t /*count*/) { return start(Json::value_t::object); }
  bool start_array(std::size_t /*count*/) { return start(Json::value_t::array); }
  bool end_object() {
    const bool of_tensors = depth_ > 0;
    return end_array() && (!of_tensors || pass(&TensorParser::end_object));
  }
  bool end_array() {
    if (depth_ > 0) {
      --depth_;
    } else {
      open_.pop_back();
    }
    return true;
  }
  bool parse_error(std::size_t /*byte*/, const std::string& /*token*/, const Json::exception& error) {
    problem = error.what();
    return false;
  }

 private:
  template <class Function, class... Arguments>
  bool pass(Function function, const Arguments&... arguments) {
    try {
      if (tensors_ != nullptr && problem.empty()) (tensors_->*function)(depth_, arguments...);
    } catch (const Error& error) {
      problem = error.what();
    }
    return true;
  }

  Json& place(Json value) {
    if (open_.empty()) return head = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }
  bool add(Json value) {
    if (depth_ == 0) place(std::move(value));
    return true;
  }
  bool start(Json::value_t type) {
    if (depth_ > 0 || (open_.size() == 1 && key_ == "tensors")) {
      ++depth_;
    } else {
      open_.push_back(&place(type));
    }
    if (open_.size() + depth_ <= deepest_nesting) return true;
    problem = "it is nested too deeply";
    return false;
  }

  TensorParser* tensors_;
  std::vector<Json*> open_;
  std::string key_;
  int depth_ = 0;  ///< Within `tensors`.
};

Index parse_index(const std::filesystem::path& file, TensorParser* tensors) {
  CheckedStream bytes(file);
  std::istream stream(&bytes);
  IndexEvents events(tensors);
  Json::sax_parse(stream, &events);
  bytes.verify();
  try {
    Json& head = events.head;
    if (head["format"] != format_name || head["version"] != format_version) {
      if (head["version"].is_null() && !events.problem.empty()) throw failure(events.problem);
      throw failure("it is version ", head["version"].dump(), " of ", head["format"].dump(),
                    ", and this m3d reads version ", format_version, " of ", format_name);
    }
    if (!events.problem.empty()) throw failure(events.problem);
    Tensors all = tensors != nullptr ? tensors->finish(head["shards"]) : Tensors();
    head.erase("shards");
    return {std::move(head), std::move(all)};
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw bad_input(file.native(), ": ", error.what());
  }
}

}  // namespace

Index read_index(const std::filesystem::path& file, const BoxFilter& wanted) {
  TensorParser tensors(wanted, true);
  return parse_index(file, &tensors);
}

Json read_head(const std::filesystem::path& file) { return parse_index(file, nullptr).head; }

Tensors read_part(const std::filesystem::path& file) {
  const BoxFilter all = [](const std::string& /*name*/, const Box& /*box*/) { return true; };
  TensorParser tensors(all, false);
  return parse_index(file, &tensors).tensors;
}

}  // namespace m3d::checkpoint
