#include "engine/tensor.h"

#include "engine/launch.h"
#include "engine/storage.h"
#include "kernels/math/rows/copy.h"

namespace tacet {
namespace {

using internal::Storage;
using internal::Walk;

kernels::AnyRows any_rows(const Walk::Piece& piece, int operand, DType dtype) {
  return {piece.rows<kernels::RowsOf<void>>(operand), piece.step[operand], dtype};
}

void fill_ramp(const Tensor& to, double start, double slope) {
  Walk(to.shape(), {&to}).each([&](const Walk::Piece& piece) {
    internal::launch(to.device(), DType::f32, piece.grid,
                     kernels::Copy{any_rows(piece, 0, to.dtype()), {}, piece.width, start, slope});
  });
}

Tensor packed_as(const Tensor& x, DType dtype) {
  return x.is_contiguous() && x.dtype() == dtype ? x : x.copy(dtype, x.device());
}

/// The places of a layout's lowest and highest element.
std::pair<Index, Index> reach_of(const Shape& shape, const Shape& strides, Index offset) {
  Index lowest = offset;
  Index highest = offset;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Index distance = (shape[axis] - 1) * strides[axis];
    lowest += std::min<Index>(distance, 0);
    highest += std::max<Index>(distance, 0);
  }
  return {lowest, highest};
}

/// From a layout's lowest element to its highest.
Storage::Bytes bytes_of(const void* data, const Shape& shape, const Shape& strides, DType dtype) {
  const char* first = static_cast<const char*>(data);
  if (shape.count() == 0) return {first, first};
  const auto [lowest, highest] = reach_of(shape, strides, 0);
  return {first + lowest * size_of(dtype), first + (highest + 1) * size_of(dtype)};
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device) {
  require(dtype != DType::f64 || device == Device::cpu, "f64 tensors live on the CPU only");
  const Index bytes = shape.count() * size_of(dtype);
  std::shared_ptr<void> block = internal::allocator(device).allocate(bytes);
  char* first = static_cast<char*>(block.get());
  Tensor made;
  made.storage_ = std::make_shared<Storage>(std::move(block), Storage::Bytes(first, first + bytes));
  made.data_ = first;
  made.shape_ = shape;
  made.strides_ = internal::packed_strides(shape);
  made.dtype_ = dtype;
  made.device_ = device;
  return made;
}

Tensor Tensor::borrow(void* data, const Shape& shape, const Shape& strides, DType dtype, Device device,
                      std::shared_ptr<void> owner) {
  require(dtype != DType::f64 || device == Device::cpu, "f64 tensors live on the CPU only");
  require(shape.rank() == strides.rank(), "Tensor::borrow: shape {} with strides {}", shape, strides);
  if (shape.count() == 0) return empty(shape, dtype, device);
  require(data != nullptr && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0,
          "Tensor::borrow: the address is null, or not aligned for {}", dtype);
  Tensor made;
  made.storage_ = std::make_shared<Storage>(std::move(owner), bytes_of(data, shape, strides, dtype));
  made.data_ = data;
  made.shape_ = shape;
  made.strides_ = strides;
  made.dtype_ = dtype;
  made.device_ = device;
  return made;
}

Tensor Tensor::zeros(const Shape& shape, DType dtype, Device device) { return full(shape, 0, dtype, device); }

Tensor Tensor::full(const Shape& shape, double value, DType dtype, Device device) {
  Tensor made = empty(shape, dtype, device);
  made.fill(value);
  return made;
}

Tensor Tensor::arange(Index first, Index count, DType dtype, Device device) {
  Tensor made = empty({count}, dtype, device);
  fill_ramp(made, static_cast<double>(first), 1);
  return made;
}

Tensor Tensor::from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
                         Device device) {
  require(static_cast<Index>(count) == shape.count(), "Tensor::from: {} values do not fill shape {}", count,
          shape);
  Tensor made = empty(shape, dtype, device);
  if (count > 0) internal::backend(device).upload(made.data_, values, count * size_of(dtype));
  return made;
}

void Tensor::to_host(void* values, DType dtype) const {
  require(storage_ != nullptr, "cannot read a tensor that was never given a value");
  if (count() == 0) return;
  const Tensor packed = packed_as(device_ == Device::cpu ? *this : copy(dtype_, Device::cpu), dtype);
  internal::backend(Device::cpu).download(values, packed.data(), count() * size_of(dtype));
}

bool Tensor::is_contiguous() const {
  Index expected = 1;
  for (int axis = rank() - 1; axis >= 0; expected *= shape_[axis--]) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
  }
  return true;
}

void* Tensor::data() const {
  if (storage_ && !is_gradient_ && storage_->may_be_stale())
    require(!storage_->is_stale(bytes_of(data_, shape_, strides_, dtype_)),
            "backward: a tensor of shape {} that it needs was written to after the forward pass; write to a "
            "copy, "
            "or call backward first",
            shape_);
  return data_;
}

double Tensor::item() const {
  require(count() == 1, "item: a tensor of shape {} is not one number", shape_);
  return values()[0];
}

Tensor Tensor::strided(const Shape& shape, const Shape& strides, Index offset) const {
  require(storage_ && shape.rank() == strides.rank(), "strided: shape {} with strides {}", shape, strides);
  const auto [lowest, highest] = reach_of(shape, strides, offset);
  const auto place = [&](const char* address) {
    return (address - static_cast<char*>(data_)) / size_of(dtype_);
  };
  const auto [begin, end] = storage_->bytes();
  require(shape.count() == 0 || (lowest >= place(begin) && highest < place(end)),
          "strided: shape {} with strides {} reaches outside the tensor's memory", shape, strides);
  Tensor view = *this;
  view.node_.reset();
  view.shape_ = shape;
  view.strides_ = strides;
  if (shape.count() > 0) view.data_ = static_cast<char*>(data_) + offset * size_of(dtype_);
  return view;
}

Tensor Tensor::copy(DType dtype, Device device) const {
  Tensor made = empty(shape_, dtype, device);
  made.assign(*this);
  return made;
}

void Tensor::assign(const Tensor& source) const {
  require(storage_ && source, "assign: a tensor was never given a value");
  mark_written();
  if (source.device_ == device_) {
    Walk(shape_, {this, &source}).each([&](const Walk::Piece& piece) {
      internal::launch(
          device_, DType::f32, piece.grid,
          kernels::Copy{any_rows(piece, 0, dtype_), any_rows(piece, 1, source.dtype_), piece.width});
    });
    return;
  }
  // Only packed bytes cross between devices. Conversions happen on the CPU's side, which knows every type.
  const DType carried = device_ == Device::cpu ? source.dtype_ : dtype_;
  const Tensor sent = packed_as(source, carried);
  const bool direct = is_contiguous() && shape_ == sent.shape_ && dtype_ == carried;
  const Tensor received = direct ? *this : empty(sent.shape_, carried, device_);
  const std::size_t bytes = sent.count() * size_of(carried);
  kernels::Backend& gpu = internal::backend(Device::cuda);
  if (bytes > 0) {
    if (device_ == Device::cpu) {
      gpu.download(received.data_, sent.data(), bytes);
      internal::current_context().run_waiting_checks();
    } else {
      gpu.upload(received.data_, sent.data(), bytes);
    }
  }
  if (!direct) assign(received);
}

void Tensor::fill(double value) const {
  require(storage_ != nullptr, "fill: the tensor was never given a value");
  mark_written();
  fill_ramp(*this, value, 0);
}

void Tensor::mark_written() const {
  if (storage_) storage_->mark_written(bytes_of(data_, shape_, strides_, dtype_));
}

}  // namespace tacet
