//! Generates the workloads' inputs from fixed seeds.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use fastrand::Rng;

use super::SIZE;

const SEED: u64 = 0x5eed;

#[derive(Debug, Hash)]
pub enum Input {
    /// A file of `xtask/workloads/`, with the size filled in.
    Source(&'static str),
    /// As many kilobytes of words as the size.
    Text,
    /// As many C functions as the size.
    Functions,
    /// As many frames of 640×360 YUV 4:2:0 as the size.
    Video,
}

impl Input {
    pub fn write(&self, size: u64, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        let mut rng = Rng::with_seed(SEED);
        match self {
            Self::Source(text) => file.write_all(text.replace(SIZE, &size.to_string()).as_bytes()),
            Self::Text => text(&mut rng, size as usize * 1000, &mut file),
            Self::Functions => (0..size).try_for_each(|n| function(&mut rng, n, &mut file)),
            Self::Video => video(&mut rng, size as usize, &mut file),
        }?;
        file.flush()
    }
}

/// Lines of made-up words whose frequencies follow Zipf's law, as a language's do.
fn text(rng: &mut Rng, bytes: usize, out: &mut impl Write) -> io::Result<()> {
    const VOCABULARY: usize = 60_000;
    /// Longer texts repeat after this many bytes, which no compressor here looks back over.
    const PERIOD: usize = 32_000_000;
    let words: Vec<_> = (0..VOCABULARY).map(|_| word(rng)).collect();
    let mut text = Vec::new();
    while text.len() < bytes.min(PERIOD) {
        let rank = (VOCABULARY as f64).powf(rng.f64()) as usize;
        text.extend_from_slice(&words[rank - 1]);
        text.push(if rng.u8(..11) == 0 { b'\n' } else { b' ' });
    }
    let mut starts = (0..bytes).step_by(PERIOD);
    starts.try_for_each(|start| out.write_all(&text[..PERIOD.min(bytes - start)]))
}

fn word(rng: &mut Rng) -> Vec<u8> {
    let letters: [&[u8]; 2] = [b"ttnnssrrhldcmfpgwbvk", b"eeeaaooiiuy"];
    let (first, length) = (rng.usize(..2), rng.usize(2..10));
    (first..first + length).filter_map(|at| rng.choice(letters[at % 2]).copied()).collect()
}

/// A function of loops, branches and calls, which gives each of an optimiser's passes some work.
fn function(rng: &mut Rng, number: u64, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "long step{number}(long *cells, const short *keys, int count) {{")?;
    writeln!(out, "  long sum = {number}, carry = count;")?;
    for _ in 0..rng.u8(3..9) {
        let [a, b, c] = [(); 3].map(|()| rng.u8(2..60));
        let op = rng.choice(['+', '-', '*', '^', '&']).unwrap_or('+');
        writeln!(out, "  for (int i = {a}; i < count; i++) {{")?;
        match rng.u8(..3) {
            0 => writeln!(out, "    cells[i] = (cells[i - {a}] {op} sum) / {b} + keys[i] * {c};"),
            1 => writeln!(out, "    for (int j = 0; j < {b}; j++) sum {op}= keys[i + j] << 3;"),
            _ => writeln!(
                out,
                "    switch (keys[i] % {c}) {{ case 0: sum {op}= carry; break; \
                 case 1: continue; case 5: cells[{b}]--; break; default: carry += i; }}"
            ),
        }?;
        writeln!(out, "    if (sum > cells[i + {c}]) carry = carry {op} sum % {b};\n  }}")?;
    }
    if number > 0 {
        writeln!(
            out,
            "  if (carry & 1) sum += step{}(cells, keys, count / 2);",
            rng.u64(..number)
        )?;
    }
    writeln!(out, "  return sum ^ carry;\n}}")
}

/// Bands of a grainy landscape that slide at different speeds, with a cut to a new view now and then.
fn video(rng: &mut Rng, frames: usize, out: &mut impl Write) -> io::Result<()> {
    const WIDTH: usize = 640;
    const HEIGHT: usize = 360;
    const SIDE: usize = 2048;
    const SCENE_FRAMES: usize = 40;
    const BAND_ROWS: usize = 24;
    let shade = |at: usize| {
        let (x, y) = ((at % SIDE) as f64, (at / SIDE) as f64);
        (110.0 + 70.0 * (x / 23.0 + (y / 31.0).sin() * 3.0).sin()) as u8 + rng.u8(..40)
    };
    let landscape: Vec<u8> = (0..SIDE * SIDE / 2).map(shade).collect();
    for frame in 0..frames {
        let (scene, time) = (frame / SCENE_FRAMES, frame % SCENE_FRAMES);
        // The two chroma planes together are as large as half as many rows again.
        for row in 0..HEIGHT * 3 / 2 {
            let x =
                time * (1 + (row / BAND_ROWS + scene) % 7) + scene * 97 % WIDTH + rng.usize(..2);
            let y = row + time + scene * 53 % HEIGHT;
            out.write_all(&landscape[y * SIDE + x..][..WIDTH])?;
        }
    }
    Ok(())
}
