//! Intervals as points in a few dimensions: the random projection, and a layout that suits vector instructions.

/// Points are stored in tiles of this many, a dimension at a time, so that one instruction serves several points.
pub const LANES: usize = 8;
pub type Lanes<T> = [T; LANES];

/// A loop over the lanes, written out. A build that is optimised for size neither unrolls nor vectorises loops,
/// and would keep the lanes in memory instead of in registers.
macro_rules! each_lane {
    ($lane:ident => $body:expr) => {
        each_lane!($lane => $body; 0 1 2 3 4 5 6 7)
    };
    ($lane:ident => $body:expr; $($number:literal)*) => {
        $({
            let $lane = $number;
            $body;
        })*
    };
}

pub(super) use each_lane;

/// A random matrix with a row for every possible block. Rows are hashed from the block's number, and take no memory.
#[derive(Debug, Clone, Copy)]
pub struct Projection {
    pub dimensions: usize,
    pub seed: u64,
}

/// The columns that one step of the projection computes: a byte each, from two hashes.
const COLUMNS: usize = 2 * LANES;

/// SplitMix64's output function.
#[inline(always)]
pub fn scramble(number: u64) -> u64 {
    let x = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

impl Projection {
    /// The variance of the matrix's entries, which are uniform between -1 and 1.
    pub const VARIANCE: f64 = 1.0 / 3.0;
    /// Their mean, which is that of a signed byte.
    pub const MEAN: f32 = -0.5 / 128.0;

    /// Appends the image of a sparse vector, times `scale`, to `image`.
    pub fn apply(self, vector: &[(u64, f32)], scale: f32, image: &mut Vec<f32>) {
        for first in (0..self.dimensions).step_by(COLUMNS) {
            let keys = [0, 1].map(|half| scramble(scramble(self.seed) ^ (first + half) as u64));
            let sums = crate::arch::vector::with_wide_vectors(
                #[inline(always)]
                || project_columns(vector, keys),
            );
            let wanted = sums.iter().take(self.dimensions - first);
            image.extend(wanted.map(|sum| sum * scale / 128.0));
        }
    }
}

#[inline(always)]
fn project_columns(vector: &[(u64, f32)], keys: [u64; 2]) -> [f32; COLUMNS] {
    let mut sums = [0.0; COLUMNS];
    for &(block, value) in vector {
        let row = [scramble(block ^ keys[0]), scramble(block ^ keys[1])];
        let row: [i8; COLUMNS] = bytemuck::cast(row);
        each_lane!(lane => sums[lane] += value * f32::from(row[lane]));
        each_lane!(lane => sums[LANES + lane] += value * f32::from(row[LANES + lane]));
    }
    sums
}

/// Weighted points.
#[derive(Debug, Clone)]
pub struct Points {
    dimensions: usize,
    tiles: Vec<Lanes<f32>>,
    weights: Vec<f64>,
}

impl Points {
    pub fn new(dimensions: usize) -> Self {
        Self { dimensions, tiles: Vec::new(), weights: Vec::new() }
    }

    pub fn push(&mut self, coordinates: impl IntoIterator<Item = f32>, weight: f64) {
        let lane = self.len() % LANES;
        if lane == 0 {
            self.tiles.resize(self.tiles.len() + self.dimensions, [0.0; LANES]);
        }
        let last_tile = self.tiles.len() - self.dimensions;
        for (lanes, coordinate) in self.tiles[last_tile..].iter_mut().zip(coordinates) {
            lanes[lane] = coordinate;
        }
        self.weights.push(weight);
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    pub fn coordinates(&self, point: usize) -> impl Iterator<Item = f32> {
        let tile = &self.tiles[point / LANES * self.dimensions..][..self.dimensions];
        tile.iter().map(move |lanes| lanes[point % LANES])
    }

    /// The last tile's spare lanes hold zeros.
    pub fn tiles(&self) -> impl Iterator<Item = &[Lanes<f32>]> {
        self.tiles.chunks_exact(self.dimensions)
    }

    /// One point from each of `size` equal parts of the run, which keeps every lasting phase in proportion.
    pub fn sample(&self, size: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sample = Self::new(self.dimensions);
        for part in 0..size {
            let point = random.usize(part * self.len() / size..(part + 1) * self.len() / size);
            sample.push(self.coordinates(point), self.weights[point]);
        }
        sample
    }
}
