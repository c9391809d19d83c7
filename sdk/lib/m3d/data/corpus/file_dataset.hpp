// A dataset of the documents in the files that the options `path`, `valid` and `test` name.
//
// Its manifest provides `document_files = true`, so that a blend's other sources do not train on its held-out
// files, and may provide `download`: the download plugin whose names those options accept.
#pragma once

#include <m3d/data/document_dataset.hpp>

namespace m3d::corpus {

class HeldOut;

class FileDataset : public DocumentDataset {
 public:
  explicit FileDataset(const Context& context);

 private:
  bool reads_paths() const override { return true; }
  void check_files(const Option& path) const override;
  Splits open_documents() const override;

  mutable std::shared_ptr<HeldOut> held_out_;  ///< It is kept for the other sources of the blend.
};

}  // namespace m3d::corpus
