from dsv41sim.engines.launch import Dialect, Syntax, shell_line, sizes


class ToyDialect(Dialect):
    syntax = Syntax(program="toy serve", launchers="toy serve", images="(?!)")
    log = None

    def prepare(self, stated):
        pass

    def to_scenario(self, fields, stated, asked):
        fields |= dict(zip(("tp", "dp", "ep", "cp"), sizes(fields), strict=True))

    def to_engine(self, fields):
        return fields

    def command(self, settings, fields):
        return shell_line(self.syntax.program, settings, fields["nodes"])


DIALECT = ToyDialect()
