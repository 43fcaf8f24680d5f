//! The paths by which another crate can name each item of a library.

use std::collections::HashMap;

use rustdoc_types::{Crate, GenericArg, GenericArgs, Id, ItemEnum, StructKind, Type, TypeAlias};

/// Starts the name of a type that has no public path, and only turns up in signatures.
pub const PRIVATE: &str = "_::";

pub struct Names<'a> {
    library: &'a Crate,
    /// Each public path, without the crate's name, and the item that it leads to.
    pub paths: HashMap<String, Id>,
    /// The one path that listings use for each item: its shortest.
    preferred: HashMap<Id, String>,
}

impl<'a> Names<'a> {
    pub fn of(library: &'a Crate) -> Self {
        let mut names = Self { library, paths: HashMap::new(), preferred: HashMap::new() };
        names.enter(library.root, "", &[]);
        let mut paths: Vec<_> = names.paths.iter().collect();
        paths.sort_by_key(|&(path, _)| std::cmp::Reverse((path.matches("::").count(), path)));
        names.preferred = paths.into_iter().map(|(path, id)| (*id, path.clone())).collect();
        names
    }

    fn inner(&self, id: Id) -> Option<&'a ItemEnum> {
        self.library.index.get(&id).map(|item| &item.inner)
    }

    /// Adds what `module` holds. Modules may export each other, so one that is `within` is not entered again.
    fn enter(&mut self, module: Id, prefix: &str, within: &[Id]) {
        let Some(ItemEnum::Module(contents)) = self.inner(module) else { return };
        if within.contains(&module) {
            return;
        }
        let within = [within, &[module]].concat();
        for item in contents.items.iter().map(|id| &self.library.index[id]) {
            let (name, id) = match &item.inner {
                ItemEnum::Use(import) => {
                    (Some(&import.name).filter(|_| !import.is_glob), import.id)
                }
                ItemEnum::Module(module) if module.is_stripped => continue,
                _ => (item.name.as_ref(), Some(item.id)),
            };
            match (name, id) {
                (Some(name), Some(id)) => {
                    self.paths.insert(format!("{prefix}{name}"), self.behind_alias(id));
                    self.enter(id, &format!("{prefix}{name}::"), &within);
                }
                (None, Some(glob)) => self.enter(glob, prefix, &within),
                (_, None) => {}
            }
        }
    }

    /// `pub type Old<T> = New<T>` is only another name for the library's `New`.
    fn behind_alias(&self, id: Id) -> Id {
        let Some(ItemEnum::TypeAlias(TypeAlias { type_: Type::ResolvedPath(target), generics })) =
            self.inner(id)
        else {
            return id;
        };
        let passed = match target.args.as_deref() {
            Some(GenericArgs::AngleBracketed { args, .. }) => &args[..],
            _ => &[],
        };
        let passed = passed.iter().map(|argument| match argument {
            GenericArg::Lifetime(name) | GenericArg::Type(Type::Generic(name)) => Some(name),
            _ => None,
        });
        // An alias cannot be called, as the name of a tuple struct with public fields can.
        let stands_in = self.inner(target.id).is_some_and(|inner| match inner {
            ItemEnum::Struct(target) => match &target.kind {
                StructKind::Tuple(fields) => fields.contains(&None),
                kind => *kind != StructKind::Unit,
            },
            _ => true,
        });
        let declared = generics.params.iter().map(|parameter| Some(&parameter.name));
        if stands_in && passed.eq(declared) { self.behind_alias(target.id) } else { id }
    }

    pub fn is_alias(&self, id: Id) -> bool {
        self.behind_alias(id) != id
    }

    /// The name of an item of any crate.
    pub fn of_item(&self, id: Id) -> String {
        let id = self.behind_alias(id);
        let defined = self.library.paths.get(&id);
        match (self.preferred.get(&id), defined) {
            (_, Some(defined)) if defined.crate_id != 0 => foreign(&defined.path),
            (Some(path), _) => path.clone(),
            (None, Some(defined)) => format!("{PRIVATE}{}", defined.path[1..].join("::")),
            (None, None) => "_".into(),
        }
    }

    /// Rewrites the paths in a released listing to those that this library's listing uses for the same items.
    pub fn update(&self, text: &str) -> String {
        let update = |path: &str| {
            let mut ends = [path.len()].into_iter().chain(path.rmatch_indices("::").map(|m| m.0));
            let item = ends.find_map(|end| Some((end, *self.paths.get(&path[..end])?)));
            match item.filter(|&(_, id)| !matches!(self.inner(id), Some(ItemEnum::Module(_)))) {
                Some((end, id)) => format!("{}{}", self.preferred[&id], &path[end..]),
                None => path.into(),
            }
        };
        pieces(text).map(update).collect()
    }
}

/// The text's paths, and what lies between them.
pub fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let is_between = |c: char| !c.is_alphanumeric() && c != '_' && c != ':';
    text.split_inclusive(is_between).flat_map(move |piece| {
        <[_; 2]>::from(piece.split_at(piece.trim_end_matches(is_between).len()))
    })
}

/// Leaves out the inner modules of another crate, which are that crate's to change.
fn foreign(path: &[String]) -> String {
    match path {
        [library, .., name] if ["std", "core", "alloc"].contains(&library.as_str()) => {
            let is_ambiguous = ["Error", "Result", "Write"].contains(&name.as_str());
            if is_ambiguous { format!("{}::{name}", path[1]) } else { name.clone() }
        }
        [library, .., name] => format!("{library}::{name}"),
        _ => path.concat(),
    }
}
