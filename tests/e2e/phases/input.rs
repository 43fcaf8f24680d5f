//! The `.bb` files that `probe phases` reads, and those that it refuses.

use std::fs::File;
use std::io::Write;

use serde_json::json;

use super::{Folder, column, truth, vectors};
use crate::support::{self, fail};

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_producer_and_editor_gives_the_same_result() {
    let clean = vectors();
    let pin = format!(
        "G: prog LowAddress: 400000 LoadOffset: 0\nI: 0\nP: 0\nC: sum:dummy Command: prog\n{}\
         Dynamic instruction count 100\nSliceSize: 1\nBlock id: 1 0x401000:0x401010 static instructions: 3\nEnd of bb\n",
        clean.replace('\n', "\nS: 0x401000 12 prog 0x400000 + 4096\n# Slice ending at 5\n")
    );
    let exp_bbv =
        clean.replace(' ', "   ") + "\n\n# Thread 1\n#   Total intervals: 100 (Interval Size 1)\n";
    let (front, back) = clean.split_at(clean.len() / 2);
    let expected = Folder::with(&clean).phases("run.bb");
    for (name, contents) in [
        ("Pin", pin.into_bytes()),
        ("exp-bbv", exp_bbv.into()),
        ("gzip", gzip(&clean)),
        ("gzip in two members", [gzip(front), gzip(back)].concat()),
        ("Windows", format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into()),
        ("carriage returns", clean.replace('\n', "\r").into()),
        ("tabs", clean.replace(' ', "\t").into()),
        ("no last newline", clean.trim_end().into()),
    ] {
        assert_eq!(Folder::with(contents).phases("run.bb"), expected, "{name}");
    }
    let folder = Folder::with(gzip(&clean));
    let stdin = File::open(folder.path("run.bb")).unwrap();
    assert_eq!(support::json(folder.probe("phases - --json").stdin(stdin)), expected);
}

#[test]
fn block_numbers_may_be_zero_or_huge() {
    let file = vectors().replace("T:1:", "T:0:").replace(":20:", &format!(":{}:", u64::MAX));
    assert_eq!(Folder::with(file).phases("run.bb")["labels"], json!(truth()));
}

#[test]
fn a_line_may_be_megabytes_long() {
    let long: String = (100..200_000).map(|block| format!(":{block}:1 ")).collect();
    let found = Folder::with(format!("T:1:5\nT{long}\nT:1:5\n")).phases("run.bb -k 2");
    assert_eq!(found["labels"], json!([0, 1, 0]));
}

#[test]
fn an_empty_interval_keeps_its_place_and_has_no_weight() {
    let found = Folder::with("T\nT:1:5\nT:1:0\nT:1:5\nT:1:5\nT:2:5\nT\n").phases("run.bb -k 2");
    assert_eq!(found["labels"], json!([0, 0, 0, 0, 0, 1, 1]));
    assert_eq!(
        (column(&found, "interval"), column(&found, "weight")),
        (json!([1, 5]), json!([0.75, 0.25]))
    );
}

#[test]
fn the_first_malformed_line_is_named_however_far_in() {
    let good = vectors().repeat(100).replace('\n', "\r\n");
    let folder = Folder::with(format!("# run\n{good}T:1:5 :2:five\n{good}T:x\n"));
    let message = fail(&mut folder.probe("phases run.bb --threads 4"), 1);
    assert!(message.contains("run.bb: line 10002 is malformed at \":2:five\""), "{message}");
}

#[test]
fn what_is_no_vector_file_is_refused_with_the_reason() {
    let packed = gzip(&vectors());
    for (contents, reason) in [
        (&b""[..], "holds no basic-block vector"),
        (b"# Thread 1\nT\n", "holds no basic-block vector"),
        (b"\xff\xfeT\0:\0", "save it as UTF-8"),
        (&packed[..packed.len() / 2], "damaged or ends early"),
    ] {
        let message = fail(&mut Folder::with(contents).probe("phases run.bb"), 1);
        assert!(message.contains(reason), "{message}");
    }
    assert!(
        fail(&mut Folder::with("").probe("phases other.bb"), 1).contains("cannot read other.bb")
    );
}
