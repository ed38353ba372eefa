//! Finds which stops of one name are near enough to be one station.

use std::collections::BTreeMap;

/// Stops of one name are one station within this distance. Rome's two Colosseo stops, which are
/// not, lie 270 m apart.
const SAME_STATION_METRES: f64 = 200.0;
const METRES_PER_DEGREE: f64 = 111_195.0;
/// The same distance in degrees of latitude.
const REACH: f64 = SAME_STATION_METRES / METRES_PER_DEGREE;
/// The side of a cell of the grid. Any two places in one cell are near each other.
const CELL: f64 = REACH / 2.0;

/// Latitude and longitude.
pub type Place = (f64, f64);

fn is_near((lat, lon): Place, (other_lat, other_lon): Place) -> bool {
    let degrees = (lat - other_lat).hypot((lon - other_lon) * lat.to_radians().cos());
    degrees * METRES_PER_DEGREE <= SAME_STATION_METRES
}

fn cell(degrees: f64) -> i64 {
    (degrees / CELL).floor() as i64
}

/// A disjoint-set forest.
struct Sets(Vec<usize>);

impl Sets {
    fn root(&mut self, mut item: usize) -> usize {
        while self.0[item] != item {
            self.0[item] = self.0[self.0[item]];
            item = self.0[item];
        }
        item
    }

    /// The highest item of a set is its root.
    fn join(&mut self, one: usize, other: usize) {
        let [one, other] = [one, other].map(|item| self.root(item));
        self.0[one.min(other)] = one.max(other);
    }
}

/// The places in one cell of the grid.
struct Cell {
    first: usize,
    /// Each place once.
    places: BTreeMap<[u64; 2], Place>,
    corners: [Place; 2],
}

impl Cell {
    fn add(&mut self, place @ (lat, lon): Place) {
        let [low, high] = self.corners;
        self.corners = [
            (low.0.min(lat), low.1.min(lon)),
            (high.0.max(lat), high.1.max(lon)),
        ];
        self.places.insert([lat.to_bits(), lon.to_bits()], place);
    }

    fn reaches(&self, place @ (lat, lon): Place) -> bool {
        let [low, high] = self.corners;
        is_near(place, (lat.clamp(low.0, high.0), lon.clamp(low.1, high.1)))
            && self.places.values().any(|&other| is_near(place, other))
    }
}

/// The indexes of each cluster, in the order of their last members. A place near two clusters
/// joins them, and one that is not known is near all.
pub fn clusters(places: &[Option<Place>]) -> Vec<Vec<usize>> {
    let Some(places) = places.iter().copied().collect::<Option<Vec<Place>>>() else {
        return vec![(0..places.len()).collect()];
    };
    let mut sets = Sets((0..places.len()).collect());
    let mut grid = BTreeMap::<(i64, i64), Cell>::new();
    for (index, &place @ (lat, lon)) in places.iter().enumerate() {
        let lon_reach = (REACH / lat.to_radians().cos().abs()).min(360.0);
        for row in cell(lat - REACH)..=cell(lat + REACH) {
            let cells = (row, cell(lon - lon_reach))..=(row, cell(lon + lon_reach));
            for (_, other) in grid.range(cells) {
                if sets.root(other.first) != sets.root(index) && other.reaches(place) {
                    sets.join(other.first, index);
                }
            }
        }
        let own = grid.entry((cell(lat), cell(lon))).or_insert(Cell {
            first: index,
            places: BTreeMap::new(),
            corners: [place; 2],
        });
        own.add(place);
    }
    let mut by_root = BTreeMap::<usize, Vec<usize>>::new();
    for index in 0..places.len() {
        by_root.entry(sets.root(index)).or_default().push(index);
    }
    by_root.into_values().collect()
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::Random;

    use super::*;

    fn by_every_pair(places: &[Place]) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (index, &place) in places.iter().enumerate() {
            let near = groups.extract_if(.., |group| {
                group.iter().any(|&it| is_near(place, places[it]))
            });
            let mut joined: Vec<usize> = near.flatten().chain([index]).collect();
            joined.sort_unstable();
            groups.push(joined);
        }
        groups
    }

    #[test]
    fn the_grid_finds_what_trying_every_pair_does() {
        let mut random = Random::new(1);
        for lat in [-33.0, 0.0, 41.9, 78.0].repeat(25) {
            let mut offset = || random.below(2000) as f64 / 1e5 - 0.01;
            let places: Vec<Place> = (0..60).map(|_| (lat + offset(), offset())).collect();
            let known: Vec<_> = places.iter().copied().map(Some).collect();
            assert_eq!(clusters(&known), by_every_pair(&places));
        }
    }
}
