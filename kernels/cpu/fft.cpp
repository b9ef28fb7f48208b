#include "kernels/cpu/fft.h"

#include <bit>
#include <numbers>
#include <unsupported/Eigen/FFT>

namespace tacet::kernels {
namespace {

using Signal = std::vector<std::complex<double>>;

bool has_only_small_factors(Index length) {
  for (Index factor = 2; factor <= 31; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// One worker's transform of one length. The library takes T·p steps for a prime factor p. So a length with a
/// large one goes as a convolution with the chirp e^(iπn²/T), padded to a power of two (Bluestein, 1970).
class Dft {
 public:
  explicit Dft(Index length) : signal_(length), spectrum_(length) {
    if (!has_only_small_factors(length)) prepare_chirp(length);
    run();  // the library makes its plans now, and so allocates nothing on a helper's thread
  }

  Signal& signal() { return signal_; }

  /// The forward transform of `signal`, not normalised.
  const Signal& run() {
    if (chirp_.empty()) {
      fft_.fwd(spectrum_, signal_);
      return spectrum_;
    }
    std::fill(padded_.begin(), padded_.end(), 0);
    for (std::size_t n = 0; n < chirp_.size(); ++n) padded_[n] = signal_[n] * conj(chirp_[n]);
    fft_.fwd(product_, padded_);
    for (std::size_t n = 0; n < product_.size(); ++n) product_[n] *= chirp_spectrum_[n];
    fft_.inv(padded_, product_);
    for (std::size_t n = 0; n < chirp_.size(); ++n) spectrum_[n] = padded_[n] * conj(chirp_[n]);
    return spectrum_;
  }

 private:
  void prepare_chirp(Index length) {
    const Index period = 2 * length;
    padded_.resize(std::bit_ceil(static_cast<std::size_t>(period)));
    for (Index n = 0; 2 * n < period; ++n) {
      const double turn = static_cast<double>(n * n % period) / static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, std::numbers::pi * turn));
      padded_[n] = chirp_[n];
      if (n > 0) padded_[padded_.size() - n] = chirp_[n];
    }
    fft_.fwd(chirp_spectrum_, padded_);
  }

  Eigen::FFT<double> fft_;
  Signal signal_, spectrum_;
  Signal chirp_, chirp_spectrum_, padded_, product_;
};

/// The inverse transform is the forward one between two conjugations.
template <class Real>
void transform_channel(const FourierTransform& call, At at, Dft& dft) {
  const Real* x = RowAccess<Real>::row(call.x, at) + 2 * at.part;
  Real* y = RowAccess<Real>::row(call.y, at) + 2 * at.part;
  const double sign = call.inverse ? -1 : 1;
  const double scale = 1 / std::sqrt(static_cast<double>(call.length));
  for (std::complex<double>& sample : dft.signal()) {
    sample = {x[0], sign * x[1]};
    x += call.x.t_stride;
  }
  for (const std::complex<double>& bin : dft.run()) {
    y[0] = static_cast<Real>(scale * bin.real());
    y[1] = static_cast<Real>(scale * sign * bin.imag());
    y += call.y.t_stride;
  }
}

}  // namespace

void cpu_fourier_transform(ThreadPool& pool, const FourierTransform& call) {
  const Grid channels{call.batch, call.heads, 1, call.width / 2};
  const int workers = pool.threads_for(channels.size() * call.length, channels.size());
  std::vector<Dft> dfts(workers, Dft(call.length));
  pool.share_out(channels.size(), workers, [&](Index channel, int worker) {
    if (call.dtype == DType::f64) return transform_channel<double>(call, channels.at(channel), dfts[worker]);
    transform_channel<float>(call, channels.at(channel), dfts[worker]);
  });
}

}  // namespace tacet::kernels
