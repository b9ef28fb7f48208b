// The built-in text. Each story keeps its cast from the title to the last line, so a model gains by looking
// back. Changing a word here changes the data of every run that was trained on it.
#include "nn/data/stories.h"

#include <map>

#include "engine/check.h"
#include "engine/random.h"

namespace tacet::internal {
namespace {

/// One rule a line: its name, a colon, and choices between bars. <rule> is chosen afresh each time, {rule} is
/// chosen once in a story, ^ makes the next letter a capital, and ~ breaks the line.
constexpr std::string_view story_grammar =
    R"(story:<lost>|<storm>|<making>|<journey>|<quarrel>|<riddle>|<seed>
lost:{hero} and the lost {thing}~~<opening> {hero} had a {colour} {thing}, and <loved>.~^<when>, the {thing} was gone! {hero} looked <where> and <where>. <failure>~<meeting> "Have you seen my {thing}?" asked {hero}.~"<doubt>," said {friend}. "<offer>."~<travel> There lay the {colour} {thing}, <where>. <thanks>~<ending>
storm:The night of the {weather}~~<opening> ^<when>, the {weather} came down over the {home}. {hero} <chore> and <chore>.~Then came a knock. It was {friend} the {other}, <sorry>. "May I come in?" asked {friend}. "I have come all the way from the {place}."~"<welcome>," said {hero}. They ate {food} and <pastime> until the {weather} had passed.~<ending>
making:How {hero} made a {thing}~~<opening> More than anything, {hero} wanted a {thing}. "I shall make one out of {stuff}," said {hero}.~The first {thing} was too <fault>. The second was too <fault>. <failure>~<meeting> "<advice>," said {friend}. So they worked for <count> days, and the third {thing} was just right. They painted it {colour}. <thanks>~<ending>
journey:{hero} goes to the {place}~~<opening> {hero} had never seen the {place}. ^<when>, {hero} packed some {food} and a {colour} {thing}, and set out.~<meeting> "Where are you going?" asked {friend}.~"To the {place}. Is it far?"~"<doubt>," said {friend}. "<offer>."~<travel> <sight> They shared the {food}, and then they turned back to the {home}.~<ending>
quarrel:{hero}, {friend} and the {food}~~<opening> Next door lived {friend}, the <trait> {other}. ^<when>, they found a basket of {food} <where>.~"It is mine!" cried {hero}. "<claim>."~"It is mine!" cried {friend}. "<claim>."~For <count> days they did not speak. {hero} <pastime> alone, and it was no fun at all. At last {hero} went next door. "<apology>," said {hero}. "Shall we share the {food}?"~"<welcome>," said {friend}.~<ending>
riddle:The question of {friend} the {other}~~<opening> ^<when>, {friend} the {other} came by with a question: "{question}?"~{hero} thought about it <where>. {hero} thought about it <where>. <failure>~"Let us ask at the {place}," said {hero}. <travel> <sight> "{question}?" called {friend}. Nobody answered.~"<wisdom>," said {hero}, and {friend} <agreed>.~<ending>
seed:The {colour} {plant}~~<opening> ^<when>, {hero} planted a seed <where>. Then came the {weather}, and nothing grew. <failure>~<meeting> "<advice>," said {friend}. So they <pastime> and waited for <count> weeks.~Up came a {colour} {plant}, as tall as a <thing>! Everyone came from the {place} to see it. <thanks>~<ending>
opening:Once upon a time, a <trait> {animal} named {hero} lived by the {home}.|There was once a <trait> {animal} called {hero}, whose house stood near the {home}.|{hero} was a <trait> {animal} who lived at the edge of the {home}.|Long ago, beside the {home}, there lived a <trait> {animal} named {hero}.|Everyone at the {home} knew {hero}, the <trait> {animal}.
hero:Ada|Bruno|Clover|Dot|Edith|Felix|Gus|Hazel|Ivy|Juniper|Kit|Lark|Milo
friend:Nell|Otto|Pip|Quill|Rosa|Sorrel|Tilly|Una|Vera|Wren|Xavi|Yarrow|Zed
animal:fox|hare|mouse|badger|goat|duck|hedgehog|squirrel|frog|kitten|bear|lamb
other:owl|crow|mole|heron|tortoise|beetle|donkey|otter|wolf|sparrow|lizard|goose
trait:small|quiet|brave|sleepy|curious|gentle|clever|shy|cheerful|very old|stubborn|tidy|lazy|kind
home:river|mill|orchard|meadow|pond|forest|harbour|village|marsh|garden
place:sea|mountain|market|lighthouse|waterfall|island|castle|valley|old bridge|far field
thing:lantern|kite|boat|drum|hat|ladder|bell|basket|clock|whistle|scarf|wheel|box|chair
colour:red|blue|green|yellow|silver|golden|white|purple|brown|grey
food:plums|warm bread|honey cakes|apples|cheese|berries|nuts|pancakes|pears|jam tarts
weather:rain|snow|wind|fog|frost|thunder|hail
stuff:reeds and string|old spoons|paper and glue|driftwood|straw and wax|leaves and thread
plant:sunflower|pumpkin|rose|bean|tulip|thistle|poppy
count:two|three|four|five|six|seven|nine|twelve
fault:heavy|small|wide|crooked|wobbly|noisy|thin|sticky
when:one morning|one evening|early in the spring|on the last day of summer|one cold night|just after breakfast|one quiet afternoon|when the leaves began to fall
where:under the stairs|behind the shed|in the long grass|beside the well|on top of the wall|among the roots|inside a hollow log|at the foot of the hill|by the gate|under a flat stone
loved:took it everywhere|polished it every day|would not lend it to anyone|kept it beside the bed|was very proud of it
failure:It was no use.|{hero} sat down and sighed.|"Oh dear," said {hero}.|The poor {animal} did not know what to do.|The day went by, and the shadows grew long.|{hero} tried not to cry.
meeting:Just then, {friend} the {other} came along.|Down the lane came {friend}, the <trait> {other}.|{friend} the {other} had been watching from the fence.|Who should turn up but {friend} the {other}?
doubt:I am not sure|I cannot say|That is a good question|I do not know|Perhaps, and perhaps not
offer:But I will come with you|Let us try the path to the {place}|Two can look better than one|I know a short way to the {place}
travel:They walked <way> and <way>, until they reached the {place}.|Off they went, <way>, <way>, and on to the {place}.|The road to the {place} led <way>; they sang as they went.
way:over the hill|through the woods|along the stream|past the windmill|across the sand|under the willows|round the lake|up the steep steps
sight:It was bigger than {hero} had dreamed.|The sun lay on it like butter.|It was so still that they could hear the grass grow.|The first stars were coming out above it.|For a long while, neither of them spoke.
thanks:"Thank you, {friend}," said {hero}.|{hero} danced for joy, and so did {friend}.|"I couldn't have done it alone," said {hero}.|{hero} gave the {other} a great hug.
chore:shut the windows|lit the fire|found an extra blanket|put the kettle on|brought in the washing|swept the floor
sorry:wet from head to foot|shaking with cold|tired and hungry|quite lost|half-asleep
welcome:Of course|I was hoping you would ask|There is plenty for two|Come and sit by the fire|Nothing would please me more
pastime:told stories|played cards|sang old songs|counted the stars|drew maps|watched the clouds|did a jigsaw
advice:Go slowly|Good things take time|Try once more, and I will help|Begin with the smallest part|You need a rest and a friend
claim:I saw it first|I am the hungriest|It was nearer to my door|I have wanted {food} all year|You had the last one
apology:I am sorry|I was wrong|I have missed you|That was a silly quarrel
question:Where does the wind sleep|Why is the moon so pale|Who wakes the sun|How deep is the sky|What do fish dream about|When does a stream become a river
wisdom:Some questions are nice to keep|Sometimes it is best to say nothing|Silence is an answer too|We can ask again tomorrow
agreed:had to agree|nodded slowly|laughed out loud|thought so too
ending:From that day on, {hero} and {friend} were the best of friends.|That night, the {animal} and the {other} both slept well.|And if you go down to the {home}, you may see {hero} and {friend} there still.|Then the moon rose over the {home}, and all was quiet.|"What a day!" said {hero}. "What a day," said {friend}.|After that, {friend} came to tea every week, and there was always room for one more.)";

using StoryRules = std::map<std::string, std::vector<std::string>, std::less<>>;

class Storyteller {
 public:
  Storyteller(const StoryRules& rules, Random random) : rules_(rules), random_(random) {}

  std::string choose(const std::string& rule) {
    const std::vector<std::string>& choices = rules_.at(rule);
    return expand(choices[random_.below(static_cast<Index>(choices.size()))]);
  }

 private:
  std::string expand(std::string_view form) {
    std::string text;
    for (std::size_t i = 0; i < form.size(); ++i) {
      if (form[i] != '<' && form[i] != '{') {
        if (form[i] != '^') text.push_back(form[i] == '~' ? '\n' : form[i]);
        continue;
      }
      const std::size_t end = form.find_first_of(">}", i);
      const std::string rule(form.substr(i + 1, end - i - 1));
      std::string words = form[i] == '{' ? kept(rule) : fresh(rule);
      if (i > 0 && form[i - 1] == '^') words[0] = static_cast<char>(words[0] - 'a' + 'A');
      text += words;
      i = end;
    }
    return text;
  }

  std::string kept(const std::string& rule) { return last_.contains(rule) ? last_[rule] : fresh(rule); }

  /// Never the same words twice running.
  std::string fresh(const std::string& rule) {
    std::string words = choose(rule);
    while (words == last_[rule]) words = choose(rule);
    return last_[rule] = words;
  }

  const StoryRules& rules_;
  Random random_;
  std::map<std::string, std::string> last_;  // by rule
};

}  // namespace

std::string built_in_text() {
  constexpr int stories = 500;
  StoryRules rules;
  for (const std::string& line : split(story_grammar, '\n')) {
    const std::size_t colon = line.find(':');
    rules[line.substr(0, colon)] = split(line.substr(colon + 1), '|');
  }
  std::string text;
  for (int number = 1; number <= stories; ++number)
    text += fmt::format("{}. {}\n\n", number, Storyteller(rules, Random(0).fork(number)).choose("story"));
  return text;
}

}  // namespace tacet::internal
