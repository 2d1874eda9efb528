//! The paths of included files, which the protocol carries as bytes.

use std::path::Path;

use bstr::ByteSlice;

/// On Windows the bytes must be UTF-8, and any others name no file.
pub fn as_path(bytes: &[u8]) -> &Path {
    if cfg!(windows) { from_last_drive(bytes) } else { bytes }.to_path().unwrap_or(Path::new(""))
}

/// The compiler runs on Linux. It takes `C:\a.h` for a relative path, and so puts a directory before it.
fn from_last_drive(path: &[u8]) -> &[u8] {
    let starts_drive = |part: &[u8]| matches!(part, [b'/', letter, b':', b'/' | b'\\'] if letter.is_ascii_alphabetic());
    path.windows(4).rposition(starts_drive).map_or(path, |slash| &path[slash + 1..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_drive_starts_a_path_afresh() {
        for (asked, meant) in
            [(r"./C:\a.h", r"C:\a.h"), (r"D:\inc/c:/b/a.h", "c:/b/a.h"), (r"C:\inc/a.h", r"C:\inc/a.h")]
        {
            assert_eq!(super::from_last_drive(asked.as_bytes()), meant.as_bytes());
        }
    }
}
