//! Parses the checks, test results and concerns that a worker lists in its final message.

use crate::base::text;

const MAX_LIST_ITEMS: usize = 20;
const MAX_ITEM_CHARS: usize = 500;
const MAX_HEADING_CHARS: usize = 60;
/// List items that have no content, in lowercase and without a final period.
const EMPTY_ITEMS: [&str; 4] = ["", "none", "n/a", "```"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SelfReport {
    pub checks: Vec<String>,
    pub results: Vec<String>,
    pub concerns: Vec<String>,
}

#[derive(Clone, Copy)]
enum Section {
    Checks,
    Results,
    Concerns,
}

impl SelfReport {
    /// Parses the three lists that `config/worker/report.md` asks for, in any Markdown style.
    pub fn parse(final_message: &str) -> Self {
        let mut report = Self::default();
        let mut current_section = None;

        for line in final_message.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (heading, inline_item) = line.split_once(':').unwrap_or((line, ""));
            if let Some(section) = parse_heading(heading) {
                // If a heading is repeated, the earlier list was part of the answer and the later one is the report.
                report.get_items_mut(section).clear();
                report.add_item(section, inline_item.trim_start_matches(['*', '_']));
                current_section = Some(section);
            } else if line.starts_with('#') {
                current_section = None;
            } else if let Some(section) = current_section {
                report.add_item(section, strip_bullet(line));
            }
        }
        report
    }

    fn add_item(&mut self, section: Section, item: &str) {
        let item = item.trim();
        let is_empty = EMPTY_ITEMS.contains(&item.trim_end_matches('.').to_lowercase().as_str());

        let items = self.get_items_mut(section);
        if !is_empty && items.len() < MAX_LIST_ITEMS {
            items.push(text::take_first_chars(item, MAX_ITEM_CHARS).to_owned());
        }
    }

    fn get_items_mut(&mut self, section: Section) -> &mut Vec<String> {
        match section {
            Section::Checks => &mut self.checks,
            Section::Results => &mut self.results,
            Section::Concerns => &mut self.concerns,
        }
    }
}

fn parse_heading(heading: &str) -> Option<Section> {
    let normalized_heading = text::take_first_chars(heading, MAX_HEADING_CHARS).to_lowercase().replace('_', " ");

    match normalized_heading.trim_matches(|character: char| !character.is_alphanumeric()) {
        "tests or checks run" => Some(Section::Checks),
        "test results" => Some(Section::Results),
        "concerns or blockers" => Some(Section::Concerns),
        _ => None,
    }
}

fn strip_bullet(line: &str) -> &str {
    line.strip_prefix(['-', '*', '•']).filter(|item| item.starts_with(' ')).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_parsed_in_any_markdown_style() {
        let final_message = "Fixed it.\r\n\r\n**Tests or checks run:** pytest -k a:b\r\n## TEST_RESULTS\n- 3 passed\n\
                             - 1 skipped\nConcerns or blockers: None.\n# Appendix\nMore.";

        let report = SelfReport::parse(final_message);

        assert_eq!(report.checks, ["pytest -k a:b"]);
        assert_eq!(report.results, ["3 passed", "1 skipped"]);
        assert!(report.concerns.is_empty());
    }
}
