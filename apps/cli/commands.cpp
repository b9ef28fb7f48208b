// The table of commands. Each is defined in the file of its name in apps/commands/.
#include "apps/cli/command.h"

namespace tacet::apps {

std::unique_ptr<Command> train_command();
std::unique_ptr<Command> eval_command();
std::unique_ptr<Command> audit_command();
std::unique_ptr<Command> explain_command();
std::unique_ptr<Command> compare_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> reproduce_command();
std::unique_ptr<Command> demo_command();
std::unique_ptr<Command> attend_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> import_command();
std::unique_ptr<Command> export_command();
std::unique_ptr<Command> list_command();
std::unique_ptr<Command> sample_command();

const std::vector<CommandEntry>& commands() {
  // clang-format off
  static const std::vector<CommandEntry> table{
      {"train", "Train one model on a text or a task", "tacet train --data book.txt --attention pn_fir_tau --out runs/book", train_command},
      {"eval", "Measure a run's loss on a whole text", "tacet eval runs/book --data other.txt --length 32,64", eval_command},
      {"audit", "Test a variant's or a run's claims by experiment", "tacet audit pn_fir_tau", audit_command},
      {"explain", "Print a formula's forward pass and its derived backward pass", "tacet explain mine --define 'mine: u = relu(s)**2; u / (1 + sum(u))'", explain_command},
      {"compare", "Train variants on the same seeds, and report with error bars", "tacet compare --data book.txt --attention sm,sm_fir,pn_fir_tau --seeds 3", compare_command},
      {"sample", "Continue a text with a trained run", "tacet sample runs/first --prompt 'Once upon a time' --temperature 0.8", sample_command},
      {"inspect", "Show what each layer and head of a run does", "tacet inspect runs/book --text \"Once upon a time\"", inspect_command},
      {"reproduce", "Test a paper's claims, and print ours beside its figures", "tacet reproduce off-switch --data book.txt", reproduce_command},
      {"demo", "Show the headline results in about two minutes", "tacet demo", demo_command},
      {"attend", "Run one attention call between safetensors files", "tacet attend pn_fir_tau in.safetensors out.safetensors", attend_command},
      {"bench", "Time attention, a training step or decoding", "tacet bench attention --attention sm,pn_fir_tau --shape 4,4,1024,64", bench_command},
      {"import", "Make a run of a Hugging Face folder: GPT-2, Llama, Qwen or SmolLM3", "tacet import smollm2 --out runs/smol", import_command},
      {"export", "Make a Hugging Face folder of a softmax run", "tacet export runs/book --out book-model", export_command},
      {"list", "Show the variants, options, presets, tasks and devices", "tacet list", list_command},
  };
  // clang-format on
  return table;
}

}  // namespace tacet::apps
