// Lists a product's algorithms, and runs the chosen one.
#include "algorithms.hpp"

#include "hopper/products.hpp"
#include "hopper/weight_gradient.hpp"
#include "rows.hpp"

namespace m3d::cublas {
namespace {

/// The product that comes before the epilogue's own pass. It goes where a kept copy would.
Product without_epilogue(const Product& product) {
  const bool keeps =
      product.extra && (product.epilogue == Epilogue::gelu || product.epilogue == Epilogue::swiglu);
  Product plain = product;
  plain.result = keeps ? *product.extra : product.result;
  plain.epilogue = Epilogue::none;
  plain.extra = std::nullopt;
  plain.up = {};
  return plain;
}

void call_cublas(Work work, const Product& product, int algorithm) {
  Multiplier& multiplier = *work.provider().multiplier;
  const uintptr_t workspace = work.take(multiplier.workspace(product));
  if (work.launch() == nullptr) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  multiplier.run(product, algorithm, reinterpret_cast<void*>(workspace),
                 cuda::native(work.launch()->stream()));
}

void run_apart(Work work, const Product& product, int algorithm) {
  const Product plain = without_epilogue(product);
  call_cublas(work, plain, algorithm);
  if (product.epilogue == Epilogue::left_sums) return sum_rows(work, product.left, *product.extra);
  Product second = plain;
  if (product.up.right) {
    // It must have the first one's form, whose algorithm it takes.
    second.result.address =
        product.up.values ? product.up.values->address
                          : work.take(plain.result.rows * plain.result.stride * bytes_of(plain.result.dtype));
    second.right.address = product.up.right->address;
    call_cublas(work, second, algorithm);
  }
  apply_epilogue(work, product, plain.result, second.result);
}

void run_own(Work work, const Product& product) {
  const Launch* launch = work.launch();
  if (hopper::takes(product)) {
    if (launch != nullptr) hopper::multiply(product, cuda::native(launch->stream()));
    return;
  }
  const hopper::WeightGradient slicing(product);
  Matrix total = product.result;  // Which is its own sum, as one row.
  total.stride = total.columns *= std::exchange(total.rows, 1);
  const Matrix terms = work.scratch(M3D_FP32, slicing.slices, total.columns);
  std::optional<Matrix> sums;
  if (product.extra) sums = work.scratch(M3D_FP32, slicing.slices * slicing.across, product.result.rows);
  if (launch != nullptr) hopper::multiply_in_slices(product, terms, sums, cuda::native(launch->stream()));
  add_terms(work, terms, total);
  if (sums) sum_rows(work, *sums, *product.extra);
}

std::string text_of(const Layout& layout) {
  return concat(layout.batch > 1 ? concat(layout.batch, '/', layout.batch_stride, 'x') : "", layout.rows, 'x',
                layout.columns, '/', layout.stride, layout.transposed ? "'" : "", ':', layout.dtype);
}

}  // namespace

Algorithms::Algorithms(const Provider& provider, const Product& product)
    : own_(provider.uses_hopper && (hopper::takes(product) || hopper::WeightGradient::takes(product)) ? 1
                                                                                                      : 0),
      fused_(provider.multiplier->algorithms(product)),
      apart_(product.epilogue != Epilogue::none ? provider.multiplier->algorithms(without_epilogue(product))
                                                : 0) {}

std::string Algorithms::key(const Provider& provider, const Product& product) const {
  const Form form(product);
  return concat(provider.gpu, ", ", provider.multiplier->identity(), ", ", text_of(form.left), " * ",
                text_of(form.right), " = ", text_of(form.result), form.has_sum ? " + sum" : "",
                form.has_bias ? " + bias" : "", ", epilogue ", static_cast<int>(form.epilogue), '/',
                form.extra_stride, ", algorithms ", own_, '+', fused_, '+', apart_);
}

void Algorithms::run(Work work, const Product& product, int64_t choice) const {
  const auto algorithm = static_cast<int>(std::min<int64_t>(choice, count() - 1));
  if (algorithm >= own_ + fused_) return run_apart(work, product, algorithm - own_ - fused_);
  if (algorithm >= own_ || own_ == 0)
    return call_cublas(work, product, algorithm - own_);  // It throws if there is none.
  run_own(work, product);
}

void Work::multiply(const Product& product) const {
  const Algorithms algorithms(*provider_, product);
  if (launch_ != nullptr) {
    const auto chosen = provider_->choices.find(Form(product));
    return algorithms.run(*this, product, chosen != provider_->choices.end() ? chosen->second : 0);
  }
  if (tuner_ == nullptr) {
    for (int algorithm = 0; algorithm < std::max(algorithms.count(), 1); ++algorithm)
      algorithms.run(*this, product, algorithm);
  } else if (algorithms.count() > 1) {
    const double flops = 2.0 * static_cast<double>(product.result.batch * product.result.rows) *
                         static_cast<double>(product.result.columns * product.depth());
    provider_->choices[Form(product)] = tuner_->choose(algorithms.key(*provider_, product), [&] {
      return flops >= provider_->least_timed_flops ? fastest_algorithm(*provider_, product, tuner_->launch())
                                                   : 0;
    });
  }
}

}  // namespace m3d::cublas
