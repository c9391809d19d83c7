// The variables and files that configure downloads. Those of the hub mean what they do to huggingface_hub.
#pragma once

#include <filesystem>
#include <string>

namespace m3d::fetch {

/// An environment variable's value without surrounding spaces, or `otherwise` if that is empty.
std::string environment(const char* name, std::string_view otherwise = "");

/// A variable that holds a count, or seconds up to a day. Any other text is bad input.
int whole_number(const char* name, int otherwise, int min);

/// The variable that forbids downloads, or those from the hub. Null if there is none.
const char* offline_variable(bool is_hub);

/// The cache that huggingface_hub fills. Empty if the user has no home.
std::filesystem::path hub_cache_folder();

struct HubToken {
  std::string value;       ///< Empty if there is none.
  std::string origin;      ///< For messages: where it came from, or why there is none.
  bool is_stored = false;  ///< It is that of a login, which may have expired unnoticed.

  /// Finds the token that huggingface_hub would send. Text that no token has is bad input.
  static HubToken find();
  std::string header() const { return "Authorization: Bearer " + value; }
};

/// The User-Agent header. It names the contact in the environment variable `contact_variable`, if any.
std::string user_agent(const std::string& contact_variable = "");

}  // namespace m3d::fetch
