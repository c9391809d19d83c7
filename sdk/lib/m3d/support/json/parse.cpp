// Builds a JSON tree from nlohmann's SAX events, within limits.
#include <m3d/support/io/file.hpp>
#include <m3d/support/json/parse.hpp>
#include <m3d/support/text/decoder.hpp>
#include <m3d/support/text/words.hpp>

namespace m3d::json {
namespace {

constexpr std::size_t max_values = 4 << 20;  // Each takes about 100 bytes of memory.
constexpr std::size_t max_nesting = 32;      // Copying and printing a tree recurse.

}  // namespace

Json parse_object(std::string_view text, const std::string& file) {
  TreeBuilder builder(file);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.take_object();
}

Json read_object(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  if (file.bytes().size() > max_bytes)
    throw bad_input(path.string(), ": the file has ", file.bytes().size(), " bytes; the limit is ",
                    max_bytes);
  return parse_object(text::decode_text(file.bytes(), path.string()), path.string());
}

bool TreeBuilder::key(const std::string& value) {
  key_ = value;
  return true;
}

bool TreeBuilder::end_array() {
  open_.pop_back();
  return true;
}

bool TreeBuilder::parse_error(std::size_t /*byte*/, const std::string& /*token*/,
                              const Json::exception& error) const {
  std::string_view reason = error.what();  // "[json.exception...] parse error at line 1, column 2: ..."
  reason.remove_prefix(reason.find(' ') + 1);
  throw bad_input(
      file_, ": not valid JSON: ", reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
}

bool TreeBuilder::add(Json value) {
  place(std::move(value));
  return true;
}

Json TreeBuilder::take_object() {
  if (!root_.is_object()) throw bad_input(file_, ": the file must hold a JSON object");
  return std::move(root_);
}

Json& TreeBuilder::place(Json value) {
  if (++values_ > max_values) throw bad_input(file_, ": the limit is ", max_values, " JSON values");
  if (open_.empty()) return root_ = std::move(value);
  Json& parent = *open_.back();
  if (parent.is_array()) return parent.emplace_back(std::move(value));
  if (parent.contains(key_)) throw bad_input(file_, ": the key ", in_quotes(key_), " comes twice");
  return parent[key_] = std::move(value);
}

bool TreeBuilder::open(Json container) {
  if (open_.size() == max_nesting)
    throw bad_input(file_, ": the JSON nests deeper than ", max_nesting, " levels");
  open_.push_back(&place(std::move(container)));
  return true;
}

}  // namespace m3d::json
