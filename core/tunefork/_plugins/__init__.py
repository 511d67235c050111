"""Finds the installed plugins, and picks among what they offer.

Words: a *plugin* is one entry point in the group `tunefork.v1`. Its *hooks* return *offers*: classes by name, each of a
*kind* such as strategy or timer. A *spelling*, `name:key=value`, selects an offer and sets its options.

    hookspecs   the hooks, one for each kind. A new kind of plugin starts here.
    registry    loads the plugins once, and makes an instance from a spelling
    selection   picks the device, the provider and the adapter when the user has named none
    defaults    the few shipped plugins that the core names
"""
