find_package(CURL 7.83 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
m3d_common_library(LIBRARIES common_io common_text CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
