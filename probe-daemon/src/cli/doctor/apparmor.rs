//! The AppArmor profile of the package, for wherever this `probe` is installed.

use std::path::Path;

use anyhow::Context;

const PACKAGED: &str = include_str!("../../../../packaging/apparmor-profile");

pub fn profile_for(binary: &Path) -> anyhow::Result<String> {
    // AppArmor would read others as patterns, variables or the end of the path.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let path = binary.to_str().filter(|path| path.chars().all(is_plain)).with_context(|| {
        format!(
            "a profile cannot name {binary:?}; move probe to a path of letters, digits, spaces and . _ - +"
        )
    })?;
    Ok(PACKAGED.replace("/usr/bin/probe", path))
}

#[test]
fn the_profile_names_one_file_and_nothing_else() {
    let profile = profile_for(Path::new("/opt/my tools/probe")).unwrap();
    assert!(profile.contains("profile probe \"/opt/my tools/probe\" flags=(unconfined) {\n"));
    for path in ["/opt/*/probe", "/a\" {}/probe", "/@{HOME}/probe", "/a\nb/probe"] {
        assert!(profile_for(Path::new(path)).is_err(), "{path}");
    }
}
