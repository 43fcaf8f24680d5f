//! Changes to a small library, each documented by the real rustdoc.

use std::process::Command;

use super::*;
use crate::compat::{RUSTDOC, RUSTDOC_FLAGS, read_json};
use crate::{shell, workspace};

const RELEASED: &str = "
    pub mod shapes {
        #[derive(Clone, Debug)]
        pub struct Point { pub x: u32, pub y: u32 }
        impl Point { pub const fn area(&self, scale: u8) -> Option<u64> { None } }
        pub struct Handle { pub id: u8, secret: u8 }
        pub struct Metres(pub f64);
        pub enum Side { Left, Right(Point) }
        #[non_exhaustive] pub enum Colour { Red }
        pub trait Draw { fn draw(&self); }
        pub fn sum<T: Copy>(items: &[T]) -> super::private::Total { todo!() }
        pub const LIMIT: usize = 1;
    }
    mod private { pub struct Total { pub count: u32 } }
    pub use shapes::Side;";

fn document(source: &str) -> Crate {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sample.rs"), source).unwrap();
    let mut rustdoc = Command::new(workspace::root().join(RUSTDOC));
    rustdoc.args(RUSTDOC_FLAGS.split(' ')).args(["--edition=2024", "-o", ".", "sample.rs"]);
    shell::output(rustdoc.current_dir(&folder)).unwrap();
    read_json(&folder.path().join("sample.json")).unwrap()
}

fn lost_after(released: &str, edits: &[(&str, &str)]) -> Vec<String> {
    let edited = edits.iter().fold(RELEASED.to_owned(), |source, (old, new)| {
        assert!(source.contains(old), "{old}");
        source.replace(old, new)
    });
    lost(released, &document(&edited))
}

#[test]
fn each_breaking_change_is_named() {
    let released = listing(&document(RELEASED)).to_string();
    for (old, new, complaint) in [
        ("pub const LIMIT", "const LIMIT", "shapes::LIMIT is gone"),
        ("pub use shapes::Side;", "", "Side is gone"),
        ("LIMIT: usize", "LIMIT: u64", "shapes::LIMIT has lost `const usize`"),
        ("scale: u8", "scale: u16", "area has lost `fn(&shapes::Point, u8) -> Option<u64>`"),
        ("pub const fn", "pub fn", "shapes::Point::area has lost `const`"),
        ("T: Copy", "T: Copy + Send", "shapes::sum has lost `fn<T: Copy>(&[T])"),
        ("Clone, Debug", "Debug", "shapes::Point has lost `impl Clone`"),
        ("secret: u8", "secret: *const u8", "shapes::Handle has lost `impl Send`"),
        ("pub y: u32", "pub y: u32, pub z: u32", "shapes::Point has lost `literal{x, y}`"),
        ("pub y: u32", "pub y: u32, z: u32", "shapes::Point has lost `literal{x, y}`"),
        ("pub id: u8", "pub id: u16", "shapes::Handle::id has lost `field u8`"),
        ("Left,", "Left, Top,", "Side has lost `exhaustive {Left, Right}`"),
        ("pub enum Side", "#[non_exhaustive] pub enum Side", "Side has lost `exhaustive"),
        ("{ Red }", "{ Blue }", "shapes::Colour::Red is gone"),
        ("fn draw(&self);", "fn draw(&self); fn erase(&self);", "Draw has lost `requires {draw}`"),
        ("pub count", "count", "Total::count is gone"),
        ("pub struct Metres", "pub type Metres = Length; pub struct Length", "Metres has lost"),
    ] {
        let lost = lost_after(&released, &[(old, new)]);
        assert!(lost.iter().any(|line| line.contains(complaint)), "{new}: {lost:#?}");
    }
}

#[test]
fn additions_and_renamings_behind_an_alias_pass() {
    let edits = [
        ("Clone, Debug", "Clone, Debug, Default"),
        ("secret: u8", "pub more: u8, secret: u8"),
        ("{ Red }", "{ Red, Blue }"),
        ("fn draw(&self);", "fn draw(&self); fn erase(&self) {}"),
        ("scale", "factor"),
        ("pub fn sum", "#[doc(hidden)] pub const fn sum"),
        ("Point", "Dot"),
        ("pub struct Metres", "#[deprecated] pub type Point = Dot; pub struct Metres"),
        ("pub mod shapes", "pub use figures as shapes; pub mod figures"),
        ("private", "hidden"),
        ("Total", "Sum"),
        ("pub count: u32", "pub count: u32, pub mean: f64"),
    ];
    assert_eq!(lost_after(&listing(&document(RELEASED)).to_string(), &edits), [""; 0]);
}
