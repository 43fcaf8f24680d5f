//! The quantiles that turn a standard error into a 95 % half-width.

/// The 97.5th percentile of the normal distribution.
pub const NORMAL: f64 = 1.959_964;

/// The same percentile of Student's t, for 1 to 10 degrees of freedom.
const TABLE: [f64; 10] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228];

/// The 97.5th percentile of Student's t. Degrees of freedom may be fractional or infinite.
pub fn t(freedom: f64) -> f64 {
    let freedom = freedom.max(1.0);
    let whole = freedom.floor();
    if whole < TABLE.len() as f64 {
        // The quantile is close to linear in the reciprocal of the degrees of freedom.
        let along = (1.0 / whole - 1.0 / freedom) / (1.0 / whole - 1.0 / (whole + 1.0));
        let (from, to) = (TABLE[whole as usize - 1], TABLE[whole as usize]);
        return from + (to - from) * along;
    }
    // Fisher's expansion around the normal quantile.
    let z = NORMAL;
    z + (z.powi(3) + z) / (4.0 * freedom)
        + (5.0 * z.powi(5) + 16.0 * z.powi(3) + 3.0 * z) / (96.0 * freedom * freedom)
}

#[test]
fn agrees_with_the_printed_tables() {
    for (freedom, quantile) in [(1.0, 12.706), (4.5, 2.659), (15.0, 2.131), (f64::INFINITY, 1.96)] {
        assert!((t(freedom) - quantile).abs() < 0.005, "t({freedom}) = {}", t(freedom));
    }
}
