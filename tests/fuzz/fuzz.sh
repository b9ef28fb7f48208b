#!/usr/bin/env bash
# Fuzzes every parser with libFuzzer, under AddressSanitizer and UBSan.
#
#     tests/fuzz/fuzz.sh [BUILD] [SECONDS for each parser]
#
# Only the parsers are compiled again, with clang. The rest comes from BUILD, a finished Ninja build.
# The corpus grows in BUILD/fuzz from run to run, and an input that fails is saved there too.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:-$root/build}" && pwd)
seconds=${2:-20}

cd "$root" # where the patterns below are expanded
sources=(engine/{check,shape}.cpp engine/io/{files,json,safetensors}.cpp ops/attention/variant.cpp
  ops/formula/language/*.cpp ops/formula/words.cpp ops/formula/vectors/*.cpp
  ops/formula/weights/{parse,kernel,schedule,programs,exact_sums,one_pass,print_rule,explain}.cpp
  nn/models/model_config.cpp nn/train/recipe.cpp nn/runs/run_config.cpp nn/tokenizers/*.cpp
  nn/data/{corpus,token_sequence}.cpp tests/support/data_files.cpp
  nn/readers/{decompress,file_name,foreign_formats,json_lines,source,text_cleaner,token_file}.cpp
  tests/support/{samples,temp_folder}.cpp tests/fuzz/libfuzzer.cpp)
cd "$build"
# fmt is compiled in, because clang and g++ give one of its functions different names.
flags=(-std=c++20 -O1 -gline-tables-only -DFMT_HEADER_ONLY "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all)
mapfile -t libraries < <(ninja -t commands tacet_cli | tail -n 1 | tr ' ' '\n' | grep -E '^[^-].*\.(a|so[.0-9]*)$|^-l')

mkdir -p fuzz
objects=()
for source in "${sources[@]}"; do
  objects+=("fuzz/${source//\//-}.o")
  printf '%s\0' "$root/$source" -o "${objects[-1]}"
done > fuzz/jobs
xargs -0 -n 3 -P "${JOBS:-$(nproc)}" clang++ "${flags[@]}" -I "$root" -I . -I /usr/include/utf8cpp -c < fuzz/jobs
# The library has plain copies of the same functions. The linker takes the first, which is the checked one.
clang++ "${flags[@]}" "${objects[@]}" "${libraries[@]}" -Wl,--allow-multiple-definition -o fuzz/fuzzer

# Each input passes through a file, which is many times faster in memory.
if [[ -w /dev/shm ]]; then export TMPDIR=/dev/shm; fi
for target in $(fuzz/fuzzer); do
  mkdir -p "fuzz/corpus/$target"
  if ! TACET_FUZZ_TARGET=$target OMP_NUM_THREADS=1 fuzz/fuzzer -max_total_time="$seconds" -timeout=20 \
    -malloc_limit_mb=512 -artifact_prefix="fuzz/$target-" "fuzz/corpus/$target" 2> "fuzz/$target.log"; then
    tail -n 60 "fuzz/$target.log"
    exit 1
  fi
  echo "$target: $(tail -n 1 "fuzz/$target.log")"
done
