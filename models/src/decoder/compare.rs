//! How far apart two backends' rows are.

/// The root of the squared differences over that of the reference's squares.
pub fn difference(reference: &[f32], other: &[f32]) -> f32 {
    let squares = reference
        .iter()
        .zip(other)
        .map(|(a, b)| [(a - b).powi(2), a * a]);
    let [apart, size] = squares.fold([0.0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    (apart / size).sqrt()
}

/// The [`difference`] of the worst row. A value that is not a number makes it infinite.
pub fn worst_difference(reference: &[Vec<f32>], other: &[Vec<f32>]) -> f32 {
    let rows = reference.iter().zip(other).map(|(a, b)| difference(a, b));
    rows.map(|row| if row.is_nan() { f32::INFINITY } else { row })
        .fold(0.0, f32::max)
}

pub fn same_bits(reference: &[Vec<f32>], other: &[Vec<f32>]) -> bool {
    let [reference, other] =
        [reference, other].map(|rows| rows.iter().flatten().map(|value| value.to_bits()));
    reference.eq(other)
}
