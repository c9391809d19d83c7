// The job's secret, with which its ranks authenticate each other.
#pragma once

#include "rendezvous.hpp"

namespace m3d::tcp {

struct Secret {
  std::string name;  ///< Of its file, which anyone may know. Empty if it is M3D_JOB_SECRET.
  std::string key;
};

/// For rank 0: sets `secret` to the given one, or else to a new one in a private file.
PrivateFile publish_secret(const Rendezvous& rendezvous, Secret& secret);
/// For the other ranks. `name` is what rank 0 claims. A secret that cannot be found is bad input.
Secret read_secret(const Rendezvous& rendezvous, const std::string& name, int32_t rank);

/// Of SHA-256.
constexpr std::size_t digest_bytes = 32;

std::string hmac(std::string_view key, std::string_view message);
/// Compares in constant time.
bool same_digest(std::string_view a, std::string_view b);

constexpr std::size_t name_length = 32;
/// 128 random bits, as `name_length` hexadecimal digits.
std::string random_name();

}  // namespace m3d::tcp
