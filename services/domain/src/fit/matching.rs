//! Distinct devices for several demands, also where first-fit finds none.

use gpuledger_schema::DeviceIndex;
use smallvec::SmallVec;

use crate::state::DeviceSet;

/// One demand's side of a matching.
pub(super) struct Claim<'a> {
    pub count: u64,
    pub from: DeviceSet,
    /// At least all of `from`, best first.
    pub preference: &'a [DeviceIndex],
}

/// The devices of each claim.
pub(super) type Matching = SmallVec<[DeviceSet; 2]>;

pub(super) fn assign(claims: &[Claim]) -> Option<Matching> {
    let mut matcher = Matcher { claims, given: Matching::new(), used: DeviceSet::EMPTY };
    for claim in claims {
        let given: DeviceSet = matcher.unused(claim).take(claim.count as usize).collect();
        matcher.used |= &given;
        matcher.given.push(given);
    }
    for (at, claim) in claims.iter().enumerate() {
        for _ in matcher.given[at].len()..claim.count {
            matcher.augment(at, &mut vec![false; claims.len()])?;
        }
    }
    Some(matcher.given)
}

struct Matcher<'a> {
    claims: &'a [Claim<'a>],
    given: Matching,
    used: DeviceSet,
}

impl Matcher<'_> {
    fn unused<'a>(&self, claim: &Claim<'a>) -> impl Iterator<Item = DeviceIndex> + use<'a> {
        let unused = &claim.from - &self.used;
        let count = unused.len() as usize;
        claim.preference.iter().copied().filter(move |&device| unused.contains(device)).take(count)
    }

    /// Gives a claim one more device: an unused one, or that of another claim which can get a substitute.
    fn augment(&mut self, at: usize, visited: &mut [bool]) -> Option<()> {
        visited[at] = true;
        let claims = self.claims;
        let device = self.unused(&claims[at]).next().or_else(|| {
            (0..claims.len()).find_map(|other| {
                let device =
                    (&self.given[other] & &claims[at].from).iter().next().filter(|_| !visited[other])?;
                self.augment(other, visited)?;
                self.given[other] -= &DeviceSet::from_iter([device]);
                Some(device)
            })
        })?;
        self.used.insert(device);
        self.given[at].insert(device);
        Some(())
    }
}
