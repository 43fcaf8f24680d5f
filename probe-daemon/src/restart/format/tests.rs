use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use super::*;
use crate::model::{PAGE_SIZE, PageNumber};
use crate::restart::error::Result;

/// Writes an image of one chunk. Each page is filled with its value; 0 leaves it out, and `None` inherits it.
fn write(path: &Path, lineage: Lineage, pages: &[Option<u8>], compress: bool) {
    let mut marks = [Mark::Absent; CHUNK_PAGES];
    let mut stored = Vec::new();
    for (mark, page) in marks.iter_mut().zip(pages) {
        *mark = page
            .map_or(Mark::Inherited, |fill| if fill == 0 { Mark::Absent } else { Mark::Stored });
        stored.extend(page.iter().filter(|&&fill| fill != 0).flat_map(|&fill| [fill; PAGE_SIZE]));
    }
    let writer =
        Writer::start(std::fs::File::create(path).unwrap(), &lineage, &"job", compress).unwrap();
    writer.add(&Chunk { space: Space::Memory(7), first: PageNumber(100), marks }, &stored).unwrap();
    writer.end_section().unwrap();
    assert_eq!(writer.finish().unwrap(), path.metadata().unwrap().len());
}

fn read(path: &Path) -> Result<Vec<(u64, u8)>> {
    let (image, pages) = (Reader::open(path)?, Mutex::new(BTreeMap::new()));
    assert_eq!(image.job::<String>()?, "job");
    Loader::new(image).rest(|_, first, run| {
        let Run::Stored(bytes) = run else { panic!("only stored pages were written") };
        pages.lock().unwrap().extend((first.0..).zip(bytes.chunks(PAGE_SIZE).map(|page| page[9])));
        Ok(())
    })?;
    Ok(pages.into_inner().unwrap().into_iter().collect())
}

fn on(base: &str, base_id: u64, id: u64) -> Lineage {
    Lineage { id, base: Some((base.into(), base_id)) }
}

#[test]
fn a_chain_gives_the_newest_copy_of_each_page_that_is_still_there() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, c] = ["a", "b", "c"].map(|name| folder.path().join(name));
    write(&a, Lineage { id: 1, base: None }, &[Some(1), Some(1), Some(1), Some(1)], false);
    write(&b, on("a", 1, 2), &[None, Some(2), None, Some(2)], true);
    write(&c, on("b", 2, 3), &[None, None, Some(0), Some(3)], true);
    assert_eq!(read(&c).unwrap(), [(100, 1), (101, 2), (103, 3)]);

    write(&a, Lineage { id: 9, base: None }, &[Some(1)], false);
    assert!(read(&c).unwrap_err().to_string().contains("has been replaced"));
    let kept = kept_name(&a, 1);
    write(&kept, Lineage { id: 1, base: None }, &[Some(5)], false);
    assert_eq!(read(&c).unwrap(), [(100, 5), (101, 2), (103, 3)]);
    write(&a, Lineage { id: 1, base: None }, &[Some(0)], false);
    assert!(read(&c).unwrap_err().to_string().contains("lacks pages"));
    write(&a, on("a", 1, 1), &[None], false);
    assert!(read(&c).unwrap_err().to_string().contains("builds on itself"));
}

#[test]
fn every_changed_byte_and_every_early_end_is_noticed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), Lineage::default(), &[Some(1), Some(0), Some(2)], true);
    let sound = std::fs::read(file.path()).unwrap();
    for at in 0..sound.len() {
        let mut changed = sound.clone();
        changed[at] ^= 0x10;
        for bytes in [&changed[..], &sound[..at]] {
            std::fs::write(file.path(), bytes).unwrap();
            assert!(read(file.path()).is_err(), "at byte {at}");
        }
    }
}
