//! Pairs wanted things with written ones. `costs[wanted][written]` is zero for a perfect fit.

/// `(wanted, written)`, in the order of the wanted.
pub type Pairs = Vec<(usize, usize)>;

/// Finds `written` a perfect fit, moving earlier pairs to other fits if that makes room.
fn place(
    costs: &[Vec<usize>],
    written: usize,
    taken: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    let mut fits: Vec<usize> = (0..costs.len())
        .filter(|&wanted| costs[wanted][written] == 0)
        .collect();
    fits.sort_by_key(|&wanted| taken[wanted].is_some());
    for wanted in fits {
        if !std::mem::replace(&mut tried[wanted], true)
            && taken[wanted].is_none_or(|other| place(costs, other, taken, tried))
        {
            taken[wanted] = Some(written);
            return true;
        }
    }
    false
}

/// As many perfect fits as there can be, in any order; then the cheapest of what is left.
pub fn freely(costs: &[Vec<usize>]) -> Pairs {
    let count = costs.first().map_or(0, Vec::len);
    let mut taken = vec![None; costs.len()];
    let mut used: Vec<bool> = (0..count)
        .map(|written| place(costs, written, &mut taken, &mut vec![false; costs.len()]))
        .collect();
    let open = (0..costs.len()).filter(|&wanted| taken[wanted].is_none());
    let mut rest: Pairs = open
        .flat_map(|wanted| (0..count).map(move |written| (wanted, written)))
        .collect();
    rest.sort_by_key(|&(wanted, written)| (costs[wanted][written], wanted.abs_diff(written)));
    for (wanted, written) in rest {
        if taken[wanted].is_none() && !used[written] {
            taken[wanted] = Some(written);
            used[written] = true;
        }
    }
    taken
        .into_iter()
        .enumerate()
        .filter_map(|(wanted, written)| Some((wanted, written?)))
        .collect()
}

/// The cheapest pairs that keep both orders and leave out only the surplus of the longer side.
pub fn in_order(
    wanted: usize,
    written: usize,
    mut cost: impl FnMut(usize, usize) -> usize,
) -> Pairs {
    let count = wanted.min(written);
    let surplus = wanted.abs_diff(written);
    let pair = |at: usize, skipped: usize| {
        if wanted > written {
            (at + skipped, at)
        } else {
            (at, at + skipped)
        }
    };
    let mut cost = |at, skipped| {
        let (wanted, written) = pair(at, skipped);
        cost(wanted, written)
    };
    // `best[at][skipped]` is the least cost of the pairs from `at` on, after that many were left
    // out.
    let mut best = vec![vec![0; surplus + 1]; count + 1];
    for at in (0..count).rev() {
        for skipped in (0..=surplus).rev() {
            let paired = cost(at, skipped) + best[at + 1][skipped];
            best[at][skipped] = best[at]
                .get(skipped + 1)
                .map_or(paired, |&later| later.min(paired));
        }
    }
    let mut pairs = Pairs::new();
    let mut skipped = 0;
    for at in 0..count {
        while best[at][skipped] != cost(at, skipped) + best[at + 1][skipped] {
            skipped += 1;
        }
        pairs.push(pair(at, skipped));
    }
    pairs
}
