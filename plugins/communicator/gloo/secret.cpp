// Creates and finds the secret, and wraps OpenSSL's HMAC and random numbers.
#include "secret.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>

namespace m3d::tcp {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";
constexpr const char* remedy = "give every rank the same M3D_JOB_SECRET, from `openssl rand -hex 32`";

}  // namespace

PrivateFile publish_secret(const Rendezvous& rendezvous, Secret& secret) {
  if (!rendezvous.secret.empty()) {
    secret = {"", rendezvous.secret};
    return {};
  }
  secret = {random_name(), random_name() + random_name()};
  PrivateFile file = rendezvous.folders.write("secret-" + secret.name, secret.key);
  if (!file) {
    throw bad_input("rank 0 cannot write a private file with the job's secret in ",
                    rendezvous.folders.describe(), "; ", remedy);
  }
  return file;
}

Secret read_secret(const Rendezvous& rendezvous, const std::string& name, int32_t rank) {
  if (!rendezvous.secret.empty()) return {name, rendezvous.secret};
  const std::string rank_0 = concat("the rank 0 at ", rendezvous.host, ", port ", rendezvous.port);
  if (name.empty()) throw bad_input(rank_0, " has M3D_JOB_SECRET, but rank ", rank, " does not");
  if (name.size() == name_length && name.find_first_not_of(hex_digits) == std::string::npos) {
    if (const std::optional<std::string> key = rendezvous.folders.read("secret-" + name);
        key && !key->empty())
      return {name, *key};
  }
  throw bad_input(
      "rank ", rank, " finds no secret of ", rank_0, " in ", rendezvous.folders.describe(),
      ". If that is another job, change MASTER_PORT. If not, this is not the folder that rank 0 sees, "
      "or it keeps no file private: use one that all ranks share, or ",
      remedy);
}

std::string hmac(std::string_view key, std::string_view message) {
  std::string digest(digest_bytes, '\0');
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(digest.data()), nullptr) == nullptr) {
    throw failure("OpenSSL cannot compute HMAC-SHA256");
  }
  return digest;
}

bool same_digest(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string random_name() {
  std::array<unsigned char, name_length> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw failure("OpenSSL has no random numbers");
  std::string name;
  for (const unsigned char byte : bytes) name += hex_digits[byte % hex_digits.size()];
  return name;
}

}  // namespace m3d::tcp
