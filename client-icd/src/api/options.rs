//! Splits a string of build options into words. The compiler judges the words.

/// Double quotes group words and are removed, as in a shell, and `\"` is a quote that stays.
/// `None` if a quote is not closed.
pub fn split(options: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
    let mut characters = options.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            '\\' => {
                let escaped = characters.next_if(|&next| next == '"' || next == ' ');
                word.get_or_insert_default().push(escaped.unwrap_or('\\'));
            }
            _ if character.is_whitespace() && !quoted => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    (!quoted).then_some(words)
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn quotes_group_words() {
        let words = split(" -I \"a dir\"\t-I\"b\"\n-D \"X=1 + 2\" -DS=\\\"s\\n\\\" -DC='c' -Ia\\ b ").unwrap();
        assert_eq!(words, ["-I", "a dir", "-Ib", "-D", "X=1 + 2", "-DS=\"s\\n\"", "-DC='c'", "-Ia b"]);
        assert_eq!(split("-I \"open"), None);
    }
}
