//! The cheapest order in which to multiply several terms, two at a time.

use super::contraction::{Contraction, Label};

/// One multiplication. Its sides are numbered through the terms, and then on through the results of earlier ones.
#[derive(Debug, PartialEq)]
pub struct Pair {
    pub left: usize,
    pub right: usize,
    /// The labels that its result has: those that the output or another term still needs.
    pub kept: Vec<Label>,
}

/// `terms` are the labels of each; a label that only one of them has must be in the output.
pub fn cheapest(contraction: &Contraction, terms: &[Vec<Label>]) -> Vec<Pair> {
    // A set of terms is a bit mask.
    let all = (1 << terms.len()) - 1;
    let is_in =
        |set: usize, label| (0..terms.len()).any(|it| set >> it & 1 == 1 && terms[it].contains(label));
    let mut labels = terms.concat();
    labels.sort_unstable();
    labels.dedup();
    let is_kept = |set: usize, label| {
        is_in(set, label) && (is_in(all ^ set, label) || contraction.output.contains(label))
    };
    let kept: Vec<Vec<Label>> =
        (0..=all).map(|set| labels.iter().filter(|label| is_kept(set, label)).copied().collect()).collect();

    // For each set, the fewest multiplications that give its product, and the left side of the last of them.
    let mut best = vec![(0.0, 0); all + 1];
    for set in (1..=all).filter(|set| !set.is_power_of_two()) {
        let first_term = set & set.wrapping_neg();
        // Of equal orders, the one from left to right comes first, and is taken.
        let mut lefts: Vec<_> = (1..set).filter(|left| left & !set == 0 && left & first_term != 0).collect();
        lefts.sort_by_key(|left| std::cmp::Reverse(left.count_ones()));
        let cost = |left: usize| {
            let right = set ^ left;
            let involved = kept[left].iter().chain(kept[right].iter().filter(|it| !kept[left].contains(it)));
            best[left].0 + best[right].0 + involved.map(|&it| contraction.sizes[it] as f64).product::<f64>()
        };
        let costs = lefts.into_iter().map(|left| (cost(left), left));
        best[set] = costs.min_by(|one, other| one.0.total_cmp(&other.0)).unwrap_or_default();
    }

    let mut pairs = Vec::new();
    unfold(all, &|set| (best[set].1, kept[set].clone()), terms.len(), &mut pairs);
    pairs
}

/// Adds the multiplications that give the product of `set`, and returns its number.
fn unfold(
    set: usize,
    last: &impl Fn(usize) -> (usize, Vec<Label>),
    terms: usize,
    pairs: &mut Vec<Pair>,
) -> usize {
    if set.is_power_of_two() {
        return set.trailing_zeros() as usize;
    }
    let (left, kept) = last(set);
    let (left, right) = (unfold(left, last, terms, pairs), unfold(set ^ left, last, terms, pairs));
    pairs.push(Pair { left, right, kept });
    terms + pairs.len() - 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matmul::number::Dtype;

    fn order_of_chain(sizes: &[u64]) -> Vec<(usize, usize)> {
        let (output, dtype) = (vec![0, sizes.len() - 1], Dtype::parse("<f4").unwrap());
        let contraction = Contraction { sizes: sizes.into(), terms: vec![], output, shape: vec![], dtype };
        let terms: Vec<_> = (1..sizes.len()).map(|label| vec![label - 1, label]).collect();
        cheapest(&contraction, &terms).iter().map(|pair| (pair.left, pair.right)).collect()
    }

    /// The example of matrix-chain multiplication in Cormen et al.: (A1 (A2 A3)) ((A4 A5) A6).
    #[test]
    fn the_textbooks_chain_is_multiplied_in_the_textbooks_order() {
        assert_eq!(order_of_chain(&[30, 35, 15, 5, 10, 20, 25]), [(1, 2), (0, 6), (3, 4), (8, 5), (7, 9)]);
    }

    #[test]
    fn square_matrices_are_multiplied_from_left_to_right() {
        assert_eq!(order_of_chain(&[33; 5]), [(0, 1), (4, 2), (5, 3)]);
    }
}
