//! Splits a string of build options into words. The compiler checks the words.

use bytes::Bytes;

/// Double quotes group words and are removed, as in a shell, and `\"` is a quote that stays.
/// `None` if a quote is not closed.
pub fn split(options: &[u8]) -> Option<Vec<Bytes>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<Vec<u8>>, false);
    let mut bytes = options.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            b'\\' => {
                let escaped = bytes.next_if(|&next| next == b'"' || next == b' ');
                word.get_or_insert_default().push(escaped.unwrap_or(b'\\'));
            }
            b' ' | b'\t'..=b'\r' if !quoted => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    (!quoted).then(|| words.into_iter().map(Bytes::from).collect())
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn quotes_group_words() {
        let words = split(b" -I \"a dir\"\t-I\"b\"\n-D \"X=1 + 2\" -DS=\\\"s\\n\\\" -DC='c' -Ia\\ b ").unwrap();
        assert_eq!(words, ["-I", "a dir", "-Ib", "-D", "X=1 + 2", "-DS=\"s\\n\"", "-DC='c'", "-Ia b"]);
        assert_eq!(split(b"-I \"open"), None);
    }

    #[test]
    fn only_ascii_spaces_part_words() {
        assert_eq!(split(b"-Icaf\xe9\xa0\xc2\xa0x -w").unwrap(), [&b"-Icaf\xe9\xa0\xc2\xa0x"[..], b"-w"]);
    }
}
