#include <openssl/evp.h>

#include <m3d/data/fetch/checksum.hpp>
#include <m3d/support/io/file.hpp>
#include <m3d/support/text/ascii.hpp>
#include <memory>

namespace m3d::fetch {
namespace {

using Digest = std::array<unsigned char, EVP_MAX_MD_SIZE>;

std::string hexadecimal(const Digest& digest, unsigned size) {
  std::string result;
  for (unsigned i = 0; i < size; ++i) {
    for (const int nibble : {digest[i] >> 4, digest[i] & 15}) result += "0123456789abcdef"[nibble];
  }
  return result;
}

}  // namespace

Checksum Checksum::from_digits(std::string_view digits) {
  const Kind kind = digits.size() == 32   ? md5
                    : digits.size() == 40 ? sha1
                    : digits.size() == 64 ? sha256
                                          : none;
  if (kind == none || digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) return {};
  return {kind, text::to_lower(digits)};
}

Checksum Checksum::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  Checksum result = from_digits(text.substr(colon + 1));
  if (!text.empty() &&
      (!result || (colon != std::string_view::npos && text.substr(0, colon) != result.name()))) {
    throw bad_input("the checksum \"", text, "\" must be 32, 40 or 64 hexadecimal digits, which may follow ",
                    "\"md5:\", \"sha1:\" or \"sha256:\"");
  }
  return result;
}

Checksum Checksum::from_etag(std::string tag) {
  std::erase(tag, '"');
  Checksum result = from_digits(tag.starts_with("W/") ? tag.substr(2) : tag);
  if (result.kind == sha1) result.kind = git_blob;
  return result.kind == md5 ? Checksum() : result;
}

const char* Checksum::name() const { return kind == md5 ? "md5" : kind == sha256 ? "sha256" : "sha1"; }

std::string Checksum::of(const std::filesystem::path& file) const {
  const auto check = [&](int status) {
    if (status != 1) throw failure(file.string(), ": OpenSSL cannot compute its ", name());
  };
  const io::MappedFile mapped(file);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(EVP_DigestInit_ex(state.get(), EVP_get_digestbyname(name()), nullptr));
  if (kind == git_blob) {
    const std::string header = concat("blob ", mapped.bytes().size(), '\0');
    check(EVP_DigestUpdate(state.get(), header.data(), header.size()));
  }
  for (std::string_view rest = mapped.bytes(); !rest.empty();) {
    const std::string_view part = rest.substr(0, 8 << 20);
    check(EVP_DigestUpdate(state.get(), part.data(), part.size()));
    mapped.release(part);
    rest.remove_prefix(part.size());
  }
  Digest digest{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(state.get(), digest.data(), &size));
  return hexadecimal(digest, size);
}

bool Checksum::matches(const std::filesystem::path& file) const {
  // A mirror of the hub may tag a file with its plain SHA-1.
  return of(file) == digits || (kind == git_blob && Checksum{sha1}.of(file) == digits);
}

std::string sha256_of(std::string_view text) {
  Digest digest{};
  unsigned size = 0;
  if (EVP_Digest(text.data(), text.size(), digest.data(), &size, EVP_sha256(), nullptr) != 1)
    throw failure("OpenSSL cannot compute a SHA-256");
  return hexadecimal(digest, size);
}

}  // namespace m3d::fetch
