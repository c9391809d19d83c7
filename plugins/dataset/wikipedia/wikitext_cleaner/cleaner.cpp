#include "cleaner.hpp"

#include <m3d/support/text/ascii.hpp>

#include "passes.hpp"

namespace m3d::wikitext {
namespace {

using text::npos;
constexpr size_t max_name_bytes = 100;

constexpr std::string_view file_names =
    "file|image|bild|datei|fichier|archivo|imagen|ficheiro|arquivo|imagem|immagine|bestand|afbeelding|plik|"
    "grafika|fil|файл|изображение|зображення|ファイル|画像|文件|档案|檔案|图像|圖像|图片|圖片|파일|그림|ملف|"
    "صورة";
constexpr std::string_view category_names =
    "category|kategorie|catégorie|categoría|categoria|categorie|kategoria|kategori|категория|категорія|"
    "カテゴリ|分类|分類|분류|تصنيف";
/// Namespaces -2 to 15 by their English names.
constexpr std::string_view core_names =
    "media|special||talk|user|user talk|project|project talk|file|file talk|mediawiki|mediawiki talk|"
    "template|template talk|help|help talk|category|category talk";

}  // namespace

Site::Site(std::shared_ptr<const Templates> templates) : templates_(std::move(templates)) {
  const auto add_all = [&](std::string_view names, int number, int step) {
    for (const std::string_view name : text::split(names, '|')) {
      add_namespace(number, name);
      number += step;
    }
  };
  add_all(core_names, -2, 1);
  add_all(file_names, file_namespace, 0);
  add_all(category_names, category_namespace, 0);
  add_all("wikipedia|wikipedia talk", 4, 1);
  add_all("portal|portal talk", 100, 1);
}

void Site::set_language(std::string_view name) {
  name = text::trim(name);
  const std::string code =
      text::to_lower(name.substr(0, std::min(name.find("wik"), name.find_first_of("-_"))));
  if (code == "simple") {
    language_ = "en";
  } else if (is_language(code)) {
    language_ = code;
  }
}

void Site::add_namespace(int number, std::string_view name) {
  if (number != 0) numbers_[fold(name)] = number;
}

int Site::namespace_of(std::string_view title) const {
  const size_t colon = title.substr(0, max_name_bytes).find(':');
  if (colon == npos) return 0;
  const auto found = numbers_.find(fold(title.substr(0, colon)));
  return found != numbers_.end() ? found->second : 0;
}

bool is_redirect(std::string_view markup) {
  markup = text::trim_left(markup);
  const size_t mark = markup.starts_with('#') ? 1 : markup.starts_with("＃") ? 3 : 0;
  const size_t link = markup.substr(0, max_name_bytes).find("[[");
  if (mark == 0 || link == npos) return false;
  if (text::starts_with_any_case(markup, "#redirect")) return true;
  // Each language has its own word, which follows the mark directly. A numbered list has more items.
  const std::string_view word = text::trim_right(markup.substr(mark, link - mark));
  return word.size() >= 4 && word.find_first_of(" \n'{<") == npos && markup.find("\n#") == npos;
}

std::string clean(std::string_view markup, const Site& site, Dropped& dropped) {
  Omissions omissions(dropped);
  return lay_out(flatten_inline(drop_tables(preprocess(markup, site, omissions)), site), omissions);
}

std::string clean(std::string_view markup, const Site& site) {
  Dropped ignored;
  return clean(markup, site, ignored);
}

}  // namespace m3d::wikitext
