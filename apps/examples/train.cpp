// A whole training program: a character GPT on any text, on the GPU if there is one. It also runs under
// mpirun.
//   example_train [ATTENTION [TEXT_FILE]]
#include <tacet/tacet.h>

#include <cstdio>

using namespace tacet;

constexpr Index steps = 200, batch = 8, length = 32;

/// The windows `first` … `first` + batch − 1 of an endless random series, each with the tokens that follow.
Batch draw(const TokenSequence& text, const Random& random, Index first, Device device) {
  std::vector<std::int32_t> ids(batch * (length + 1));
  for (Index row = 0; row < batch; ++row)
    text.copy(random.fork(first + row).below(text.size() - length), length + 1, &ids[row * (length + 1)]);
  const Tensor windows = Tensor::from(ids, {batch, length + 1}, device);
  return {slice(windows, 1, 0, length), slice(windows, 1, 1, length)};
}

void train(const std::string& attention, const std::string& path) {
  const Corpus corpus = load_corpus(path);  // the built-in text if the path is empty
  corpus.require_windows(length);
  const Tokenizer& tokenizer = *corpus.tokenizer;
  const Device device = has_gpu() ? Device::cuda : Device::cpu;

  Transformer model(
      {.vocabulary = tokenizer.size(), .length = length, .layers = 2, .width = 64, .attention = attention});
  model.initialise(/*seed=*/0, device);
  TrainerConfig config{.optimiser = {.rate = 5e-3, .warm_up = 20, .steps = steps}};
  if (rank_count() > 1) {
    config.first_sequence = this_rank() * batch;
    config.average = average_over_ranks;
  }
  Trainer trainer(model, config);

  const Random random(0);
  for (Index step = 0; step < steps; ++step) {
    const Tensor& loss =
        trainer.step(draw(corpus.train, random, (step * rank_count() + this_rank()) * batch, device));
    if (step % 50 == 0 && this_rank() == 0)
      std::printf("step %3d: loss %.3f\n", static_cast<int>(step), loss.item());
  }
  if (this_rank() != 0) return;

  const NoRecording quiet;
  const Batch unseen = draw(corpus.valid, random, 0, device);
  std::printf("validation loss %.3f\n", model.loss(unseen.ids, unseen.targets).item());
  generate(model, corpus.valid.ids(0, 1), 100, tokenizer.size(), {.temperature = 0.8}, random,
           [&](std::int32_t id) { std::fputs(tokenizer.bytes(id).c_str(), stdout); });
  std::puts("");
}

int main(int count, char** words) {
  try {
    train(count > 1 ? words[1] : "pn_fir_tau", count > 2 ? words[2] : "");
  } catch (const Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  } catch (const Diverged& diverged) {
    std::fprintf(stderr, "%s\n", diverged.what());
    return 1;
  }
}
