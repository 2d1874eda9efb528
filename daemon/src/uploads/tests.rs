use ferricl_net::pack::{CONTENT_BYTES, Compressor};
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{Packed, Packing};
use tempfile::TempDir;

use super::*;

fn content(number: u8) -> Vec<u8> {
    vec![number; LEAST_CONTENT_BYTES]
}

fn with_room_for(contents: u64) -> (Arc<Uploads>, TempDir) {
    let (uploads, dir) = (Arc::new(Uploads::new(Budget::new(1 << 30))), tempfile::tempdir().unwrap());
    uploads.configure(dir.path().into(), contents * space_for(LEAST_CONTENT_BYTES));
    (uploads, dir)
}

fn session(uploads: &Arc<Uploads>, owner: &str, numbers: impl IntoIterator<Item = u8>) -> Lease {
    let lease = uploads.lease(owner.into());
    numbers.into_iter().for_each(|number| lease.0.store(Upload { bytes: content(number), expands_to: None }));
    lease
}

/// The contents that a lease has, each of which must read back whole.
fn held(lease: &Lease) -> Vec<u8> {
    let pins = lease.0.pins.lock();
    let read = |number: &u8| {
        let entry = pins.entries.get(&blake3::hash(&content(*number)));
        entry.inspect(|entry| assert_eq!(entry.read().unwrap(), content(*number))).is_some()
    };
    (0..20).filter(read).collect()
}

#[test]
fn a_user_sees_only_its_own_contents_and_needs_their_whole_hashes() {
    let (uploads, _dir) = with_room_for(8);
    drop(session(&uploads, "a", [1]));
    let (own, other, hash) = (session(&uploads, "a", []), session(&uploads, "b", []), blake3::hash(&content(1)));
    assert_eq!((own.take_news(), other.take_news()), (hash_prefix(&hash).to_vec().into(), Bytes::new()));
    assert!(own.fetch(&hash_prefix(&hash)).is_none() && other.fetch(hash.as_bytes()).is_none());
    drop(session(&uploads, "b", [1]));
    assert_eq!(uploads.used_bytes(), 2 * space_for(LEAST_CONTENT_BYTES), "the same content takes room for each user");
}

#[test]
fn a_compressed_content_takes_the_room_of_its_block_and_reads_back_whole() {
    let ((uploads, _dir), content) = (with_room_for(8), vec![5; CONTENT_BYTES]);
    let Some(Packed { content: Some(Content::Lz4(block)), size, .. }) =
        Compressor::new(Packing::Always).compress(&content)
    else {
        panic!("equal bytes shrink");
    };
    let lease = uploads.lease("a".into());
    lease.0.store(Upload { bytes: block.to_vec(), expands_to: Some(size) });
    let entry = Arc::clone(&lease.0.pins.lock().entries[&blake3::hash(&content)]);
    assert!(entry.read().unwrap() == content && entry.size() == content.len());
    assert_eq!(uploads.used_bytes(), space_for(block.len()));
}

#[test]
fn nothing_is_taken_from_an_open_session() {
    let (uploads, _dir) = with_room_for(6);
    let open = session(&uploads, "a", 0..4);
    drop([session(&uploads, "a", 4..8), session(&uploads, "b", 8..12)]);
    uploads.clear();
    drop(session(&uploads, "a", 12..16));
    assert_eq!(held(&open), [0, 1, 2, 3]);
}

#[test]
fn a_full_cache_turns_to_what_is_used_now() {
    let (uploads, _dir) = with_room_for(4);
    drop(session(&uploads, "a", 0..4));
    (0..2).for_each(|_| drop(session(&uploads, "a", [0, 7, 8])));
    let kept = held(&session(&uploads, "a", []));
    assert!([0, 7, 8].iter().all(|number| kept.contains(number)), "{kept:?}");
}

#[test]
fn a_user_takes_room_only_from_one_who_has_more() {
    let (uploads, _dir) = with_room_for(6);
    drop(session(&uploads, "a", 0..4));
    drop(session(&uploads, "b", 10..14));
    assert_eq!(["a", "b"].map(|owner| held(&session(&uploads, owner, []))), [[1, 2, 3], [10, 11, 12]]);
}

#[test]
fn sessions_that_stay_open_leave_room_for_other_users() {
    let (uploads, _dir) = with_room_for(16);
    let idle = session(&uploads, "a", 0..20);
    // Each of these makes room for the next, which would then hold other contents than `idle` does.
    (0..2).for_each(|_| drop(session(&uploads, "a", 12..20)));
    let (_also_idle, other) = (session(&uploads, "a", 12..20), session(&uploads, "b", 0..20));
    assert_eq!((held(&idle), held(&other)), (Vec::from_iter(0..12), vec![0, 1, 2]));
}

#[test]
fn a_session_on_a_fast_link_leaves_nothing() {
    let (uploads, _dir) = with_room_for(4);
    session(&uploads, "a", 0..2).note_link(true);
    assert!(!uploads.has_any("a"));
}
