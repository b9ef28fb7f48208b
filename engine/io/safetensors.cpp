// The format: 8 bytes that give the header's length; the header, a JSON object that gives each tensor's type,
// shape and range of bytes; and then those bytes, row-major, with no gaps.
#include "engine/io/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"

namespace tacet {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

/// A float of fewer than 32 bits. The format E4M3 has no infinity, and only its last pattern is NaN.
template <int exponent_bits, int fraction_bits>
float from_small_float(unsigned bits) {
  constexpr unsigned top = (1U << exponent_bits) - 1, one = 1U << fraction_bits;
  const unsigned exponent = (bits >> fraction_bits) & top, fraction = bits & (one - 1);
  const float sign = (bits >> (exponent_bits + fraction_bits)) != 0 ? -1 : 1;
  if (exponent == top && (exponent_bits != 4 || fraction == one - 1))
    return fraction == 0 ? sign * INFINITY : NAN;
  const int power = static_cast<int>(std::max(exponent, 1U)) - static_cast<int>(top / 2) - fraction_bits;
  return sign * std::ldexp(static_cast<float>(fraction + (exponent > 0 ? one : 0)), power);
}

template <class Number>
Number unchanged_number(Number value) {
  return value;
}

std::int64_t from_unsigned(std::uint64_t value) {
  require(value <= std::numeric_limits<std::int64_t>::max(), "the U64 value {} does not fit in i64", value);
  return static_cast<std::int64_t>(value);
}

template <class From, class To, auto convert = unchanged_number<To>>
void widen_stored(const char* from, void* to, Index count) {
  for (Index i = 0; i < count; ++i) {
    From value{};
    std::memcpy(&value, from + i * sizeof value, sizeof value);
    static_cast<To*>(to)[i] = convert(value);
  }
}

struct StoredType {
  std::string_view name;
  Index bytes;
  DType dtype;
  void (*widen)(const char*, void*, Index);  // none if the bytes are a tensor's own
};

/// The first entry of each DType is the one written.
constexpr StoredType stored_types[]{
    {"F32", 4, DType::f32},
    {"F64", 8, DType::f64},
    {"BF16", 2, DType::bf16},
    {"I32", 4, DType::i32},
    {"I64", 8, DType::i64},
    {"U8", 1, DType::u8},
    {"BOOL", 1, DType::u8},
    {"F16", 2, DType::f32, widen_stored<std::uint16_t, float, from_small_float<5, 10>>},
    {"F8_E5M2", 1, DType::f32, widen_stored<std::uint8_t, float, from_small_float<5, 2>>},
    {"F8_E4M3", 1, DType::f32, widen_stored<std::uint8_t, float, from_small_float<4, 3>>},
    {"I8", 1, DType::i32, widen_stored<std::int8_t, std::int32_t>},
    {"I16", 2, DType::i32, widen_stored<std::int16_t, std::int32_t>},
    {"U16", 2, DType::i32, widen_stored<std::uint16_t, std::int32_t>},
    {"U32", 4, DType::i64, widen_stored<std::uint32_t, std::int64_t>},
    {"U64", 8, DType::i64, widen_stored<std::uint64_t, std::int64_t, from_unsigned>}};

constexpr std::uint64_t most_header_bytes = 100'000'000;  // the format's own limit
constexpr const char* metadata_key = "__metadata__";

struct StoredTensor {
  std::string name;
  const StoredType* type;
  Shape shape;
  Index begin, end;  // bytes, from the end of the header
};

struct TensorFileHeader {
  std::uint64_t data_offset;
  std::vector<StoredTensor> tensors;  // in the order of their bytes
  Metadata metadata;
};

/// The list of sizes under `key`.
std::vector<Index> stored_sizes(const std::string& name, const nlohmann::json& entry, const char* key) {
  require(entry.contains(key) && entry[key].is_array(), "the tensor '{}' has no {}", name, key);
  std::vector<Index> sizes;
  for (const nlohmann::json& size : entry[key]) {
    require(size.is_number_unsigned() && size.get<std::uint64_t>() <= std::uint64_t{1} << 56,
            "the tensor '{}' has an impossible number in its {}", name, key);
    sizes.push_back(size.get<Index>());
  }
  return sizes;
}

Shape stored_shape(const std::string& name, const nlohmann::json& entry) {
  const std::vector<Index> sizes = stored_sizes(name, entry, "shape");
  require(sizes.size() <= Shape::most_axes, "the tensor '{}' has {} axes, and at most {} can be read", name,
          sizes.size(), Shape::most_axes);
  Shape shape;
  double span = 1;  // even an empty tensor has strides, which must not overflow
  for (const Index size : sizes) {
    shape.push_back(size);
    span *= static_cast<double>(std::max<Index>(size, 1));
  }
  require(span < 0x1p56, "the tensor '{}' has the impossible shape {}", name, shape);
  return shape;
}

StoredTensor stored_tensor(const std::string& name, const nlohmann::json& entry) {
  require(entry.contains("dtype") && entry["dtype"].is_string(), "the tensor '{}' has no dtype", name);
  const std::string type_name = entry["dtype"];
  const StoredType* type = std::find_if(std::begin(stored_types), std::end(stored_types),
                                        [&](const StoredType& known) { return known.name == type_name; });
  require(type != std::end(stored_types), "the tensor '{}' has the type '{}', which cannot be read", name,
          type_name);
  const Shape shape = stored_shape(name, entry);
  const std::vector<Index> range = stored_sizes(name, entry, "data_offsets");
  require(range.size() == 2 && range[1] - range[0] == shape.count() * type->bytes,
          "the offsets of the tensor '{}' do not span the {} bytes of {} {}", name,
          shape.count() * type->bytes, type_name, shape);
  return {name, type, shape, range[0], range[1]};
}

Metadata stored_metadata(const nlohmann::json& entry) {
  require(entry.is_null() || entry.is_object(), "its metadata is not an object");
  Metadata metadata;
  for (const auto& item : entry.items()) {
    require(item.value().is_string(), "its metadata '{}' is not a string", item.key());
    metadata[item.key()] = item.value().get<std::string>();
  }
  return metadata;
}

/// Sorts the tensors. Since they must tile the file, together they can ask for no more bytes than it has.
void require_tiling(std::vector<StoredTensor>& tensors, Index data_bytes) {
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  Index reached = 0;
  for (const StoredTensor& tensor : tensors) {
    require(tensor.end <= data_bytes, "it is cut short, {} bytes before the end of the tensor '{}'",
            tensor.end - data_bytes, tensor.name);
    if (tensor.begin == tensor.end) continue;
    require(tensor.begin == reached, "the tensor '{}' {}", tensor.name,
            tensor.begin < reached ? "overlaps another" : "follows a gap");
    reached = tensor.end;
  }
  require(reached == data_bytes, "{} bytes at its end belong to no tensor", data_bytes - reached);
}

[[noreturn]] void refuse_tensor_file(const internal::InputFile& file, const std::string& reason) {
  fail("cannot read '{}' as safetensors: {}; copy or save it again", file.path(), reason);
}

std::string read_header_text(const internal::InputFile& file) {
  std::uint64_t length = 0;
  if (file.size() < sizeof length) refuse_tensor_file(file, fmt::format("it has only {} bytes", file.size()));
  file.read(0, &length, sizeof length);
  if (length > std::min(file.size() - sizeof length, most_header_bytes))
    refuse_tensor_file(file, fmt::format("it has {} bytes and claims a header of {}", file.size(), length));
  std::string text(length, '\0');
  file.read(sizeof length, text.data(), length);
  return text;
}

TensorFileHeader read_tensor_header(const internal::InputFile& file) {
  const std::string text = read_header_text(file);
  const nlohmann::json entries = internal::parse_json_object(text, file.path());
  TensorFileHeader header{sizeof(std::uint64_t) + text.size()};
  try {
    for (const auto& item : entries.items()) {
      if (item.key() == metadata_key)
        header.metadata = stored_metadata(item.value());
      else
        header.tensors.push_back(stored_tensor(item.key(), item.value()));
    }
    require_tiling(header.tensors, static_cast<Index>(file.size() - header.data_offset));
  } catch (const Error& error) {
    refuse_tensor_file(file, error.what());
  }
  return header;
}

Tensor read_stored_tensor(const internal::InputFile& file, std::uint64_t offset, const StoredTensor& stored) {
  Tensor tensor = Tensor::empty(stored.shape, stored.type->dtype);
  std::string narrow(stored.type->widen != nullptr ? stored.end - stored.begin : 0, '\0');
  file.read(offset + stored.begin, narrow.empty() ? tensor.data() : narrow.data(), stored.end - stored.begin);
  try {
    if (stored.type->widen != nullptr) stored.type->widen(narrow.data(), tensor.data(), tensor.count());
  } catch (const Error& error) {
    refuse_tensor_file(file, fmt::format("in the tensor '{}', {}", stored.name, error.what()));
  }
  return tensor;
}

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// Padded with spaces to a multiple of 8 bytes.
std::string tensor_header_text(const NamedTensors& tensors, const Metadata& metadata) {
  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  Index begin = 0;
  for (const auto& [name, tensor] : tensors) {
    const StoredType* type = stored_types;
    while (type->dtype != tensor.dtype()) ++type;
    const Index end = begin + tensor.count() * type->bytes;
    header[name] = {{"dtype", std::string(type->name)},
                    {"shape", std::vector<Index>(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {begin, end}}};
    begin = end;
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.append(-text.size() % 8, ' ');
}

}  // namespace

std::map<std::string, Tensor> load_tensors(const std::string& path) {
  const internal::InputFile file(path);
  const TensorFileHeader header = read_tensor_header(file);
  std::map<std::string, Tensor> tensors;
  for (const StoredTensor& stored : header.tensors)
    tensors[stored.name] = read_stored_tensor(file, header.data_offset, stored);
  return tensors;
}

Metadata load_metadata(const std::string& path) {
  return read_tensor_header(internal::InputFile(path)).metadata;
}

void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                  const Metadata& metadata) {
  NamedTensors ordered;
  for (const Index bytes : {8, 4, 2, 1}) {  // the widest first, so that every tensor is aligned
    for (const auto& [name, tensor] : tensors) {
      require(name != metadata_key, "save_tensors: a tensor cannot be named '{}'", name);
      require(static_cast<bool>(tensor), "save_tensors: the tensor '{}' was never given a value", name);
      if (size_of(tensor.dtype()) == bytes) ordered.emplace_back(name, tensor);
    }
  }
  const std::string header = tensor_header_text(ordered, metadata);
  const std::uint64_t length = header.size();
  internal::AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header);
  for (const auto& [name, tensor] : ordered) {
    if (tensor.count() == 0) continue;
    const bool ready = tensor.device() == Device::cpu && tensor.is_contiguous();
    const Tensor packed = ready ? tensor : tensor.copy(tensor.dtype(), Device::cpu);
    const auto bytes = static_cast<std::size_t>(packed.count() * size_of(packed.dtype()));
    file.write({static_cast<const char*>(packed.data()), bytes});
  }
  file.commit();
}

}  // namespace tacet
