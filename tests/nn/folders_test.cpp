// Which files of a folder are read, and into which split.
#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>

#include "nn/readers/file_name.h"
#include "tests/support/corpus_files.h"
#include "tests/support/data_files.h"

namespace tacet::testing::readers {

using Catch::Contains;

TEST_CASE_METHOD(Files, "A folder's files are its documents, without its clutter", "[readers]") {
  const std::string folder =
      lettered({"b.txt", "a/z.md", "valentine.txt", "testament", "README.md", "run/vocabulary.json",
                ".DS_Store", "Thumbs.db", ".git/HEAD", "b.txt~", "__MACOSX/b.txt"});
  write("folder1/empty.txt", "");
  write("folder1/empty in Notepad.txt", "\xEF\xBB\xBF");
  std::filesystem::create_directory_symlink(folder, folder + "/a/loop");
  CHECK(text(folder) == "b\n\na\n\nd\n\nc");
  CHECK_THAT(warnings(folder), Contains("': README.md, run; "));
  CHECK(splits({{folder}, {folder + "/a/../b.txt"}}) == "b\n\nd\n\nc|a|");

  CHECK_THROWS_WITH(text(lettered({"a.txt", "b.parquet"})), Contains("b.parquet"));
  CHECK_THROWS_WITH(text(lettered({"a.txt", "a.txt.gz"})), Contains("read twice"));
  CHECK_THROWS_WITH(text(lettered({"a.txt.gz", "a.txt.zst"})), Contains("read twice"));
  CHECK_THROWS_WITH(text(lettered({"a.txt", "b.bin"})), Contains("both token files"));
  CHECK_THROWS_WITH(text(lettered({".hidden", "README"})), Contains("holds no data"));
}

TEST_CASE("Only a whole word names a split", "[readers]") {
  using internal::DataSplit;
  const std::vector<std::pair<std::set<DataSplit>, std::vector<std::string>>> cases{
      {{DataSplit::train},
       {"Train.TXT", "TRAIN", "myTrain.txt", "GPTTrain", "web_training_01.bin", "trainset", "trainData",
        "train/a"}},
      {{DataSplit::valid},
       {"val1.txt", "wiki.valid.raw", "validset", "validationdata", "dev", "evalset", "a–val",
        "a/val/dev.txt"}},
      {{DataSplit::test}, {"testing", "TESTSET", "data.test"}},
      {{DataSplit::train, DataSplit::test}, {"train_test", "train/test.txt"}},
      {{},
       {"valley.txt", "trainspotting", "contest", "devil", "tests", "éval", "e\u0301val", "\xE9val",
        "datatest"}}};
  for (const auto& [splits, names] : cases) {
    for (const std::string& name : names) {
      INFO(name);
      CHECK(internal::splits_in_name(name) == splits);
    }
  }
}

TEST_CASE_METHOD(Files, "A folder is divided if all its files name a split, and whole if none does",
                 "[readers]") {
  CHECK(splits({{lettered({"train.txt", "dev.txt", "test.txt"})}}) == "a|b|c");
  CHECK(splits({{lettered({"x_train_02", "x_train_01", "x_val_00"})}}) == "b\n\na|c|");
  CHECK(splits({{lettered({"train/a.txt", "validation/a.txt"})}}) == "a|b|");
  CHECK(splits({{lettered({"train-0", "train-1", "test"})}}) == "a\n\n|b|c");
  CHECK(splits({{lettered({"emma", "trainspotting", "valley"})}}) == "a\n\nb\n\n|c|");

  const std::string plain = lettered({"train.txt", "valid.txt", "train2.txt", "notes.txt"});
  CHECK(splits({{plain}}) == "a|b|");
  CHECK_THAT(warnings(plain), Contains("': train2.txt; "));
  const std::string with_marker = lettered({"train.md", "val.md"});
  std::ofstream(with_marker + "/_SUCCESS").close();
  CHECK(splits({{with_marker}}) == "a|b|");
}

TEST_CASE_METHOD(Files, "A folder that only partly names its splits is refused until they are said",
                 "[readers]") {
  const std::string folder = lettered({"corpus.txt", "validset.txt", "testset.txt"});
  CHECK_THROWS_WITH(text(folder), Contains("(testset.txt, validset.txt)") && Contains("(corpus.txt)"));
  CHECK(splits({{folder}, {folder + "/validset.txt"}, {folder + "/testset.txt"}}) == "a|b|c");
  CHECK(splits({.data = {folder}, .splits = internal::SplitsBy::none}) == "a\n\nc\n\n|b|");

  CHECK_THROWS_WITH(text(lettered({"train.md", "val.md", "notes.txt"})), Contains("some do not"));
  CHECK_THROWS_WITH(text(lettered({"the_train_robbery", "other"})), Contains("some do not"));
  CHECK_THROWS_WITH(text(lettered({"train_val.txt"})), Contains("more than one split"));
  CHECK_THROWS_WITH(text(lettered({"val.txt", "test.txt"})), Contains("none names training data"));
  CHECK_THROWS_WITH(splits({{folder + "/corpus.txt"}, {lettered({"train", "test"})}}),
                    Contains("no validation split"));
}

TEST_CASE_METHOD(Files, "A file is read once, under whatever names", "[readers]") {
  namespace fs = std::filesystem;
  const std::string folder = lettered({"a.txt", "in/b.txt"});
  const std::string once = "a\n\n|b|";
  CHECK(splits({{folder, folder + "/in/b.txt"}}) == once);
  CHECK(splits({{folder, folder + "/in/../"}}) == once);
  fs::create_symlink("in/b.txt", folder + "/0-link.txt");
  fs::create_directory_symlink("in", folder + "/1-link");
  fs::create_hard_link(folder + "/a.txt", folder + "/z.txt");
  CHECK(splits({{folder}}) == once);
  CHECK_THAT(warnings(folder), Contains("0-link.txt, 1-link/b.txt, z.txt"));
  CHECK(splits({{folder}, {folder + "/z.txt"}}) == "b|a|");
}

TEST_CASE_METHOD(Files, "A file in two splits is refused", "[readers]") {
  const std::string folder = lettered({"train.txt", "val.txt"});
  const std::string train = folder + "/train.txt";
  const std::string valid = folder + "/val.txt";
  for (const DataRequest& request :
       {DataRequest{{folder, valid}}, {{valid, folder}}, {{train}, {train}}, {{train}, {valid}, {valid}}})
    CHECK_THROWS_WITH(splits(request), Contains("name it once"));
  std::filesystem::create_symlink("train.txt", folder + "/test.txt");
  CHECK_THROWS_WITH(text(folder), Contains("test.txt") && Contains("train.txt") && Contains("name it once"));
}

}  // namespace tacet::testing::readers
