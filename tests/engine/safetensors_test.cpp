#include "engine/io/safetensors.h"

#include <sys/resource.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <csignal>
#include <future>

#include "engine/device.h"
#include "engine/error.h"
#include "engine/io/files.h"
#include "engine/random.h"
#include "ops/view.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

std::string tensor_entry(const std::string& name, const std::string& type, const std::string& shape,
                         const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
         offsets + "]}";
}

std::string tensor_file(const std::string& entries, const std::string& data) {
  return safetensors_bytes("{" + entries + "}", data);
}

}  // namespace

TEST_CASE("tensors of every type and layout come back as they were saved", "[safetensors]") {
  const TempFolder folder;
  std::map<std::string, Tensor> saved{{"scalar", Tensor::full({}, 3)},
                                      {"empty", Tensor::zeros({2, 0})},
                                      {"turned \"é\"", transpose(Random(1).normal({3, 5}))}};
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i32, DType::i64, DType::u8})
    saved[to_string(dtype)] = Tensor::arange(1, 3, dtype);
  save_tensors(folder / "t", saved, {{"step", "7"}});

  const std::map<std::string, Tensor> loaded = load_tensors(folder / "t");
  REQUIRE(loaded.size() == saved.size());
  for (const auto& [name, tensor] : saved) {
    INFO(name);
    CHECK((loaded.at(name).shape() == tensor.shape() && loaded.at(name).dtype() == tensor.dtype()));
    CHECK(loaded.at(name).values() == tensor.values());
  }
  CHECK(load_metadata(folder / "t") == Metadata{{"step", "7"}});
  save_tensors(folder / "t", {});
  CHECK(load_tensors(folder / "t").empty());
}

TEST_CASE("types that a tensor lacks are widened", "[safetensors]") {
  struct Case {
    std::string type, bytes;
    std::vector<double> values;
  };
  const TempFolder folder;
  for (const Case& c : std::vector<Case>{
           {"F16", {"\x00\x3C\x00\xC1\x01\x00\xFF\x7B\x00\xFC", 10}, {1, -2.5, 0x1p-24, 65504, -HUGE_VAL}},
           {"F8_E4M3", "\x38\xFE\x01\x78", {1, -448, 0x1p-9, 256}},
           {"F8_E5M2", "\x3C\x7B\x7C", {1, 57344, HUGE_VAL}},
           {"BOOL", {"\x01\x00", 2}, {1, 0}},
           {"I8", "\xFF", {-1}},
           {"I16", "\xFE\xFF", {-2}},
           {"U16", "\xFE\xFF", {65534}},
           {"U32", "\xFF\xFF\xFF\xFF", {4294967295}},
           {"U64", {"\x05\0\0\0\0\0\0\0", 8}, {5}}}) {
    INFO(c.type);
    const std::string entry =
        tensor_entry("x", c.type, std::to_string(c.values.size()), "0," + std::to_string(c.bytes.size()));
    CHECK(load_tensors(folder.write("t", tensor_file(entry, c.bytes))).at("x").values() == c.values);
  }
}

TEST_CASE("an unusual file opens: any order, padding, unaligned tensors, extra keys", "[safetensors]") {
  const TempFolder folder;
  const std::string header =
      R"({"__metadata__":null,"a":{"note":[],"data_offsets":[1,5],"shape":[],"dtype":"F32"},)" +
      tensor_entry("c", "I64", "0,4", "1,1") + "," + tensor_entry("b", "U8", "1", "0,1") + "}   ";
  const auto loaded = load_tensors(folder.write("t", safetensors_bytes(header, {"\x07\0\0\x80\x3F", 5})));
  CHECK(loaded.at("a").item() == 1);
  CHECK(loaded.at("b").item() == 7);
  CHECK(loaded.at("c").count() == 0);
}

TEST_CASE("a damaged file is refused by name, before any tensor is allocated", "[safetensors]") {
  const std::string four(4, 'x'), first = tensor_entry("a", "F32", "1", "0,4") + ",";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "only 0 bytes"},
      {std::string(8, '\xFF') + "{}", "claims a header"},
      {safetensors_bytes("{\"a\":", ""), "breaks at byte"},
      {safetensors_bytes("[]", ""), "not an object"},
      {tensor_file("\"a\":" + std::string(100000, '['), ""), "nests too deeply"},
      {tensor_file("\"a\":1e999", ""), "too large"},
      {tensor_file("\"a\":3", ""), "no dtype"},
      {tensor_file(R"("__metadata__":{"a":1})", ""), "not a string"},
      {tensor_file(first + tensor_entry("b", "F32", "1000000000000", "4,4000000000004"), four), "cut short"},
      {tensor_file(first + tensor_entry("b", "F32", "1", "2,6"), four + "xx"), "overlaps"},
      {tensor_file(first + tensor_entry("b", "U8", "1", "5,6"), four + "xx"), "gap"},
      {tensor_file(first + tensor_entry("b", "F32", "2", "4,8"), four + four), "do not span"},
      {tensor_file(first + tensor_entry("b", "F32", "1", "8,4"), four + four), "do not span"},
      {tensor_file(first + tensor_entry("b", "F32", "-1", "4,8"), four + four), "impossible number"},
      {tensor_file(first + tensor_entry("b", "F32", "4294967296,4294967296", "4,4"), four),
       "impossible shape"},
      {tensor_file(first + tensor_entry("b", "U8", "0,4294967296,4294967296", "4,4"), four),
       "impossible shape"},
      {tensor_file(first + tensor_entry("b", "U8", "1,1,1,1,1,1,1", "4,5"), four + "x"), "7 axes"},
      {tensor_file(first + tensor_entry("b", "C64", "0", "4,4"), four), "'C64'"},
      {tensor_file(tensor_entry("a", "F32", "1", "0,4"), four + "x"), "belong to no tensor"}};
  const TempFolder folder;
  reset_peak_memory(Device::cpu);
  const std::size_t peak = memory_use(Device::cpu).peak;
  for (const auto& [bytes, cause] : cases) {
    const std::string path = folder.write("damaged", bytes);
    CHECK_THROWS_AS(load_tensors(path), Error);
    CHECK_THROWS_WITH(load_tensors(path), Catch::Contains(cause) && Catch::Contains(path));
  }
  CHECK(memory_use(Device::cpu).peak == peak);
}

TEST_CASE("a write that fails or is abandoned leaves the old file", "[files]") {
  const TempFolder folder;
  const std::string path = folder.write("kept", "old");
  internal::AtomicFile(path).write("abandoned");

  // A limit on the size of files stands in for a full disk.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{16, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string outcome = "written";
  try {
    internal::write_file(path, std::string(100, 'x'));
  } catch (const Error&) {
    outcome = "blamed on the input";
  } catch (const std::runtime_error& error) {
    outcome = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  CHECK_THAT(outcome, Catch::Contains("cannot write") && Catch::Contains(path));
  CHECK(internal::read_file(path) == "old");
  CHECK_FALSE(internal::path_exists(path + ".partial"));
  CHECK_THROWS_AS(internal::write_file(folder / "no/such", ""), Error);
  CHECK_THROWS_WITH(internal::write_file(folder.path(), ""), Catch::Contains("a folder"));
  CHECK_THROWS_WITH(internal::read_file(path, 2), Catch::Contains("at most 2"));
}

TEST_CASE("two writers of one file take turns", "[files]") {
  const TempFolder folder;
  const auto write_often = [&](char letter) {
    for (int i = 0; i < 20; ++i) internal::write_file(folder / "shared", std::string(letter, letter));
  };
  std::future<void> other = std::async(std::launch::async, write_often, 'a');
  CHECK_NOTHROW(write_often('z'));
  CHECK_NOTHROW(other.get());
  const std::string left = folder.read("shared");
  CHECK(left == std::string(left.at(0), left.at(0)));
}

}  // namespace tacet::testing
