//! A list that is cheap to copy however long it has grown, so that a master can hand its report to another thread.

use std::sync::Arc;

const PAGE: usize = 512;

/// The items are kept in pages that copies share. A change copies only the page that it touches.
#[derive(Clone)]
pub struct PagedList<T>(Vec<Arc<Vec<T>>>);

impl<T> Default for PagedList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> PagedList<T> {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * PAGE + last.len())
    }

    pub fn push(&mut self, item: T) {
        match self.0.last_mut().filter(|last| last.len() < PAGE) {
            Some(last) => Arc::make_mut(last).push(item),
            None => self.0.push(Arc::new(vec![item])),
        }
    }

    pub fn get(&self, place: usize) -> &T {
        &self.0[place / PAGE][place % PAGE]
    }

    pub fn get_mut(&mut self, place: usize) -> &mut T {
        &mut Arc::make_mut(&mut self.0[place / PAGE])[place % PAGE]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_what_it_saw_and_shares_the_pages_that_did_not_change() {
        let mut list = PagedList::default();
        (0..2 * PAGE + 1).for_each(|item| list.push(item));
        let copy = list.clone();
        *list.get_mut(PAGE) = 0;
        list.push(0);
        assert_eq!((copy.len(), *copy.get(PAGE)), (2 * PAGE + 1, PAGE));
        assert_eq!((list.len(), *list.get(PAGE)), (2 * PAGE + 2, 0));
        assert!(Arc::ptr_eq(&list.0[0], &copy.0[0]));
    }
}
