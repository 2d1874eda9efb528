//! Gives a build the files that it includes.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bytes::Bytes;
use ferricl_includes::Allowlist;
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::v1::SourceFile;

use crate::log;

const MAX_FILE_BYTES: u64 = MAX_MESSAGE_BYTES as u64 / 2;

pub fn serve(allowlist: &mut Allowlist, path: Bytes) -> SourceFile {
    let file = Path::new(OsStr::from_bytes(&path));
    if !allowlist.allows(&path) {
        log::warn(format_args!("the compiler asked for {}, which the source does not include", file.display()));
        return SourceFile { path, contents: None };
    }
    SourceFile { contents: read(file).inspect(|text| allowlist.add(&path, text.clone())), path }
}

fn read(path: &Path) -> Option<Bytes> {
    // Opening a pipe must not wait for a writer.
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    if metadata.len() > MAX_FILE_BYTES {
        log::error(format_args!("cannot include {}: it is larger than {} MiB", path.display(), MAX_FILE_BYTES >> 20));
        return None;
    }
    let mut contents = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut contents).ok()?;
    Some(contents.into())
}
