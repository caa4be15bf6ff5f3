//! Reads the centroids of k-means and classification, and finds the one nearest to a movie.
//!
//! The file has a line for each cluster: `index similarity movie count reviews`.

use std::collections::HashMap;
use std::path::Path;

use foldhash::fast::RandomState;

use super::fields::{content, number, split_first};
use super::movie::Movie;
use crate::api::Result;

const FORM: &str = "a line must be: index similarity movie count user_rating,user_rating,…";

pub struct Cluster {
    pub index: Vec<u8>,
    pub similarity: f64,
}

#[derive(Default)]
pub struct Centroids {
    pub clusters: Vec<Cluster>,
    /// For each user, the clusters whose centroids they rated, and how.
    ratings: HashMap<Vec<u8>, Vec<(usize, u64)>, RandomState>,
}

/// The sums that make a cosine, over the users that a movie and a centroid both have.
#[derive(Clone, Copy, Default)]
struct Cosine {
    product: u64,
    squares: [u64; 2],
}

impl Cosine {
    /// The cosine's square, as a numerator and a denominator, so that two cosines can be compared exactly. With no user
    /// in common it is 0.
    fn squared(self) -> (u128, u128) {
        (u128::from(self.product).pow(2), (u128::from(self.squares[0]) * u128::from(self.squares[1])).max(1))
    }
}

impl Centroids {
    pub fn read(path: &Path) -> Result<Self> {
        let named = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
        let text = std::fs::read(path).map_err(|error| std::io::Error::new(error.kind(), named(&error)))?;
        let centroids = Self::parse(&text).map_err(|error| named(&error))?;
        if centroids.clusters.is_empty() { Err(named(&"it holds no centroid").into()) } else { Ok(centroids) }
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut centroids = Self::default();
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            let added = content(line).and_then(|line| line.map_or(Ok(()), |line| centroids.add(line)));
            added.map_err(|error| format!("line {number}: {error}"))?;
        }
        Ok(centroids)
    }

    fn add(&mut self, line: &[u8]) -> Result {
        let fields: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()).collect();
        let [index, similarity, name, .., count, reviews] = fields[..] else { return Err(FORM.into()) };
        // There are more than five fields if the movie's name has spaces, which is allowed, or if the reviews do, which
        // is not. In the first case the count matches the last field.
        let is_sound =
            |count: usize| fields.len() == 5 || count == reviews.split(|&byte| byte == b',').count();
        let similarity = number(similarity).filter(|_| number(count).is_some_and(is_sound)).ok_or(FORM)?;
        if self.clusters.iter().any(|cluster| cluster.index == index) {
            return Err("an earlier line has the same index".into());
        }
        let cluster = self.clusters.len();
        self.clusters.push(Cluster { index: index.to_vec(), similarity });
        // Some centroid files repeat the movie's name and a colon before the reviews.
        let reviews =
            split_first(reviews, b':').filter(|(own, _)| *own == name).map_or(reviews, |(_, rest)| rest);
        Movie { name, reviews }.for_each_review(|review| {
            self.ratings.entry(review.user.to_vec()).or_default().push((cluster, review.rating()));
        })
    }

    /// The nearest cluster, and the cosine. Of equally near ones, the first index in byte order wins.
    pub fn nearest(&self, movie: &Movie<'_>) -> Result<(&Cluster, f64)> {
        let mut cosines = vec![Cosine::default(); self.clusters.len()];
        movie.for_each_review(|review| {
            for &(cluster, theirs) in self.ratings.get(review.user).into_iter().flatten() {
                let (Cosine { product, squares }, ours) = (&mut cosines[cluster], review.rating());
                *product += ours * theirs;
                *squares = [squares[0] + ours * ours, squares[1] + theirs * theirs];
            }
        })?;
        let candidates = self.clusters.iter().zip(cosines.into_iter().map(Cosine::squared));
        let nearest =
            candidates.max_by(|(a, (p, q)), (b, (r, s))| (p * s).cmp(&(r * q)).then(b.index.cmp(&a.index)));
        let (cluster, (above, below)) = nearest.ok_or("there is no centroid")?;
        Ok((cluster, (above as f64 / below as f64).sqrt()))
    }
}
